// A daemon of the test's own, and the commands that use it.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <memory>

#include "proto/base/files.h"
#include "tests/support/process.h"
#include "tests/support/wait.h"

namespace clutch::test {

using Json = nlohmann::json;
using Strings = std::vector<std::string>;

// A copy of the product and the test programs where every user can run them.
const std::filesystem::path& Prefix();

class Site {
 public:
  Site();
  ~Site();

  // Starts the daemon, or starts it again. Without --driver among `flags`, it serves PoCL.
  bool Start(const std::string& config = "", const Strings& flags = {});
  // Also listens on loopback.
  bool StartRemote(const std::string& config = "");
  // Serves the simulated GPU, with these rules for its faults.
  bool StartSimulated(const std::string& config, const std::string& faults = "");
  void Configure(std::string config) const;
  Command DaemonCommand(const Strings& flags = {}) const;

  // `clutch ARGUMENTS`, and `clutch run -- actor ARGUMENTS`, on the unix socket.
  Command Clutch(const Strings& arguments, std::optional<uid_t> uid = {}) const;
  Command Actor(const Strings& arguments, std::optional<uid_t> uid = {}) const;
  // The same command over TLS. The credential is granted on first use.
  Command Remotely(Command command, const std::string& name = "laptop", int via_port = 0) const;

  Json Query(Strings arguments) const;
  Json Jobs() const { return Query({"ps"})["jobs"]; }
  // Waits until the process has a job in that state. Null if it never does.
  Json AwaitJob(const Process& client, const std::string& state) const;

  const TemporaryFolder folder;
  const std::string socket = folder.path() / "socket";
  const std::filesystem::path state = folder.path() / "state";
  int port = 0;
  // Applies to the daemon.
  Command launch;
  std::unique_ptr<Process> daemon;
};

size_t CountEntries(const std::filesystem::path& folder);

}  // namespace clutch::test

// The subcommands. `json` asks for output for programs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace clutch::cli {

// In run.cc. Run() returns only on failure, with the exit status.
int Run(const std::vector<std::string>& command, std::optional<uint64_t> wait_for_bytes,
        bool privately);
// Where no server is configured, sets CLUTCH_SERVERS to the system's daemon, or if none is
// expected, to a private one. Call these before anything has started a thread.
absl::Status EnsureDaemon();
// It ends with this process.
absl::Status UsePrivateDaemon();
// Makes Clutch's platforms the only ones that a loader finds.
absl::Status SelectIcd();

// In waiting.cc. Queues at each daemon until one has a slot, and that much of the chosen devices'
// memory. The environment then leads there, and they are held until this process ends.
absl::Status AwaitReservation(const std::vector<std::string>& command, uint64_t bytes);

// In listing.cc.
absl::Status Devices(bool json);
absl::Status Ps(bool all, bool json);
absl::Status Inspect(uint64_t id, bool json);

// In actions.cc.
absl::Status Kill(const std::vector<uint64_t>& ids, bool json);
absl::Status Trace(uint64_t id, const std::string& duration, std::string file, bool json);

// In credentials.cc.
struct GrantOptions {
  std::string file;
  std::string lifetime = "365d";
  // Empty for what the daemon takes for its own.
  std::string address;
  bool administrator = false;
};
absl::Status Grant(const std::string& name, const GrantOptions& options, bool json);
absl::Status Grants(bool json);
// With no `id`, all of the name's.
absl::Status Revoke(const std::string& name, const std::optional<std::string>& id, bool json);

// In connecting.cc. With no `address`, the file's own.
absl::Status Connect(const std::string& file, std::string address, bool json);
absl::Status Disconnect(const std::string& address, bool json);

// Empty dates are thirty days before the other, and now.
absl::Status Usage(const std::string& since, const std::string& until, bool json);

// In maintenance.cc. Move() takes a device, or with zero a server; to Drain(), zero is all devices.
absl::Status Pause(const std::vector<uint64_t>& ids, bool json);
absl::Status Resume(const std::vector<uint64_t>& ids, bool json);
absl::Status Move(uint64_t id, uint64_t device, const std::string& server, bool json);
absl::Status Drain(uint64_t device, bool undo, bool json);
absl::Status Restart(bool json);

absl::Status Top(bool json);
absl::Status Bench(const std::string& max_size, bool json);
absl::Status Doctor(bool json);

}  // namespace clutch::cli

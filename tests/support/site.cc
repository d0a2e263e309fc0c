#include "tests/support/site.h"

#include "absl/strings/str_replace.h"
#include "tests/support/link.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

TemporaryFolder PublicFolder() {
  TemporaryFolder folder = *TemporaryFolder::Create("/tmp");
  fs::permissions(folder.path(), fs::perms::all | fs::perms::sticky_bit);
  return folder;
}

// Each daemon starts with the build caches of the one before, which saves most of a test's time.
fs::path SavedCaches() { return Prefix() / "caches"; }

}  // namespace

const fs::path& Prefix() {
  static const TemporaryFolder folder = [] {
    TemporaryFolder made = PublicFolder();
    fs::copy("prefix", made.path(), fs::copy_options::recursive);
    fs::copy("tests/support/actor", made.path() / "bin");
    fs::copy("tests/support/plug_in.so", made.path());
    fs::copy("tests/sim_gpu/libsim_gpu.so", made.path());
    return made;
  }();
  return folder.path();
}

Site::Site() : folder(PublicFolder()) {}

Site::~Site() {
  if (!daemon) return;
  // The second one cuts the drain short.
  daemon->Signal(SIGTERM);
  daemon->Signal(SIGINT);
  daemon->Finish();
  std::error_code ignored;
  if (!launch.uid) fs::rename(state / "cache", SavedCaches(), ignored);
}

void Site::Configure(std::string config) const {
  // Measuring that takes a second, and on a busy machine either answer can come.
  if (!config.contains("turns")) {
    if (!config.contains("[daemon]\n")) config += "\n[daemon]\n";
    config = absl::StrReplaceAll(config, {{"[daemon]\n", "[daemon]\nturns = false\n"}});
  }
  WriteFileAtomically(folder.path() / "config.toml", config, 0644).IgnoreError();
}

Command Site::DaemonCommand(const Strings& flags) const {
  Command command = launch;
  Strings& words = command.arguments;
  words.insert(words.end(), {Prefix() / "bin/clutchd", "--socket", socket, "--state-dir", state,
                             "--config", folder.path() / "config.toml"});
  if (!std::ranges::contains(flags, "--driver"))
    words.insert(words.end(), {"--driver", "libpocl.so.2"});
  words.insert(words.end(), flags.begin(), flags.end());
  return command;
}

bool Site::Start(const std::string& config, const Strings& flags) {
  Configure(config);
  daemon.reset();
  std::error_code ignored;
  if (!launch.uid && fs::create_directory(state))
    fs::rename(SavedCaches(), state / "cache", ignored);
  daemon = std::make_unique<Process>(DaemonCommand(flags));
  if (daemon->Await("ready on")) return true;
  std::fputs(daemon->errors().c_str(), stderr);
  return false;
}

bool Site::StartRemote(const std::string& config) {
  if (port == 0) port = FreePort();
  return Start(config, {"--listen", absl::StrCat("127.0.0.1:", port)});
}

bool Site::StartSimulated(const std::string& config, const std::string& faults) {
  return Start(config + "\n[worker.environment]\nSIM_GPU_FAULTS = '" + faults + "'",
               {"--driver", Prefix() / "libsim_gpu.so"});
}

Command Site::Clutch(const Strings& arguments, std::optional<uid_t> uid) const {
  Command command = {{Prefix() / "bin/clutch"}, {{"CLUTCH_SERVERS", "unix:" + socket}}, uid};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return command;
}

Command Site::Actor(const Strings& arguments, std::optional<uid_t> uid) const {
  Command command = Clutch({"run", "--", Prefix() / "bin/actor"}, uid);
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return command;
}

Command Site::Remotely(Command command, const std::string& name, int via_port) const {
  const fs::path credential = folder.path() / (name + ".pem");
  if (!fs::exists(credential)) RunToEnd(Clutch({"grant", name, "--out", credential}));
  command.environment["CLUTCH_SERVERS"] =
      absl::StrCat("127.0.0.1:", via_port != 0 ? via_port : port);
  command.environment["CLUTCH_CREDENTIALS"] = credential;
  return command;
}

Json Site::Query(Strings arguments) const {
  arguments.emplace_back("--json");
  return Json::parse(RunToEnd(Clutch(arguments)).output);
}

Json Site::AwaitJob(const Process& client, const std::string& state) const {
  Json found;
  Eventually([&] {
    for (const Json& job : Jobs()) {
      if ((job["pid"] == client.pid() || job["pid"].is_null()) && job["state"] == state)
        found = job;
    }
    return !found.is_null();
  });
  return found;
}

size_t CountEntries(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

}  // namespace clutch::test

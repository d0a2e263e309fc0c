#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "cli/commands/commands.h"
#include "cli/commands/keeper.h"
#include "proto/base/fd.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/dial/servers.h"

namespace clutch::cli {
namespace {

namespace fs = std::filesystem;

void Execute(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  PrintLine("clutch", Message(SystemError("cannot run ", command[0])));
  errno = error;
}

// Starts a daemon, says where on `report`, and stops it when `owner` has ended.
absl::Status KeepPrivateDaemon(const Fd& owner, const Fd& report) {
  // A socket's path must be short, which TMPDIR need not be.
  ASSIGN_OR_RETURN(const TemporaryFolder folder,
                   TemporaryFolder::Create(access("/tmp", W_OK) == 0 ? "/tmp" : ""));
  const std::string socket = folder.path() / "clutch.sock";
  std::error_code error;
  fs::path state = UserFolder("XDG_CACHE_HOME", ".cache") / "clutch";
  fs::create_directories(state.parent_path(), error);
  if (access(fs::exists(state, error) ? state.c_str() : state.parent_path().c_str(), W_OK) != 0)
    state = folder.path() / "state";

  const pid_t pid = fork();
  if (pid < 0) return SystemError("fork");
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    unsetenv("NOTIFY_SOCKET");
    Execute(
        {InstallPrefix() / "bin/clutchd", "--private", "--socket", socket, "--state-dir", state});
    _exit(1);
  }
  const Fd daemon = OpenProcess(pid);
  pollfd either[] = {{daemon.get(), POLLIN}, {owner.get(), POLLIN}};
  while (poll(either, std::size(either), 2) <= 0) {
    if (!ConnectUnix(socket, SOCK_STREAM).ok()) continue;
    SendPacket(report.get(), socket).IgnoreError();
    poll(either, std::size(either), -1);
  }
  kill(pid, SIGTERM);
  waitpid(pid, nullptr, 0);
  return absl::OkStatus();
}

}  // namespace

absl::Status UsePrivateDaemon() {
  const absl::StatusOr<std::string> socket = StartKeeper(KeepPrivateDaemon);
  if (absl::IsAborted(socket.status()))
    return absl::UnavailableError("a private daemon did not start");
  RETURN_IF_ERROR(socket.status());
  setenv("CLUTCH_SERVERS", ("unix:" + *socket).c_str(), 1);
  return absl::OkStatus();
}

absl::Status EnsureDaemon() {
  if (!Server::Configured().empty()) return absl::OkStatus();
  absl::Status system = ConnectUnix(kSystemSocket, SOCK_STREAM).status();
  if (system.ok()) setenv("CLUTCH_SERVERS", SystemAddress().c_str(), 1);
  if (system.ok() || absl::IsPermissionDenied(system)) return system;
  if (ExpectsSystemDaemon()) {
    return absl::UnavailableError(
        absl::StrCat("the system's daemon is down or out of reach (", system.message(),
                     getenv("KUBERNETES_SERVICE_HOST") != nullptr
                         ? absl::StrCat("); a container gets it by asking for ", kResourceName,
                                        " under resources.limits")
                         : "); start it with `sudo systemctl start clutchd`, or do without by "
                           "`clutch run --private`"));
  }
  PrintLine("clutch", "no daemon is installed or configured, so a private one serves this command");
  return UsePrivateDaemon();
}

absl::Status SelectIcd() {
  const fs::path icd = InstallPrefix() / "lib/clutch/libclutch_icd.so";
  if (access(icd.c_str(), R_OK) != 0) return SystemError("the ICD ", icd.string());
  // ocl-icd takes a library in the first. Khronos' loader finds no folder there, and reads the
  // second.
  setenv("OCL_ICD_VENDORS", icd.c_str(), 1);
  setenv("OCL_ICD_FILENAMES", icd.c_str(), 1);
  return absl::OkStatus();
}

int Run(const std::vector<std::string>& command, std::optional<uint64_t> wait_for_bytes,
        bool privately) {
  absl::Status ready = SelectIcd();
  if (ready.ok()) ready = ConfiguredDevices().status();
  if (ready.ok()) ready = privately ? UsePrivateDaemon() : EnsureDaemon();
  if (ready.ok() && wait_for_bytes) ready = AwaitReservation(command, *wait_for_bytes);
  if (!ready.ok()) {
    PrintLine("clutch", Message(ready));
    return 125;
  }
  // The program may change its working folder.
  std::string credentials;
  std::error_code ignored;
  for (const std::string& file : CredentialFiles())
    credentials += (credentials.empty() ? "" : ",") + fs::absolute(file, ignored).string();
  if (!credentials.empty() && !fs::current_path(ignored).string().contains(',')) {
    setenv("CLUTCH_CREDENTIALS", credentials.c_str(), 1);
  }
  // The program takes this process's place, so signals and the exit status are simply its own.
  Execute(command);
  return errno == ENOENT ? 127 : 126;
}

}  // namespace clutch::cli

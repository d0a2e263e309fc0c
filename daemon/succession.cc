#include "daemon/succession.h"

#include <spawn.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "daemon/config/log.h"
#include "daemon/launch/child.h"
#include "proto/base/files.h"

namespace clutch::daemon {
namespace {

constexpr uint32_t kHandoverVersion = 1;
// The number of a file in memory, with a Handover.
constexpr char kHandoverVariable[] = "CLUTCHD_HANDOVER";
constexpr std::chrono::minutes kLongestTrial{3};
constexpr off_t kLastWordsBytes = 1024;

absl::Status Store(wire::Handover handover, const Fd& file) {
  handover.set_version(kHandoverVersion);
  if (!file || ftruncate(file.get(), 0) != 0) return SystemError("cannot write the handover");
  return WriteAt(file.get(), handover.SerializeAsString(), 0);
}

absl::StatusOr<wire::Handover> Load(const Fd& file) {
  std::string bytes(SizeOfFile(file.get()), '\0');
  RETURN_IF_ERROR(ReadAt(file.get(), bytes, 0));
  wire::Handover handover;
  if (handover.ParseFromString(bytes) && handover.version() == kHandoverVersion) return handover;
  return absl::FailedPreconditionError(
      "this version cannot take over from the running one; pause the jobs, and stop and start it");
}

}  // namespace

absl::StatusOr<Succession> Succession::Begin(char** arguments) {
  Succession succession;
  std::error_code ignored;
  succession.program_ =
      std::filesystem::absolute(std::bit_cast<const char*>(getauxval(AT_EXECFN)), ignored);
  succession.arguments_ = arguments;
  const char* number = getenv(kHandoverVariable);
  int fd = -1;
  if (number == nullptr || !absl::SimpleAtoi(number, &fd)) return succession;
  unsetenv(kHandoverVariable);
  Fd file = Inherit(fd);
  ASSIGN_OR_RETURN(succession.inherited_, Load(file));
  if (succession.is_restart())
    succession.program_ = succession.inherited_.program();
  else
    succession.file_ = std::move(file);
  return succession;
}

absl::Status Succession::PassTrial(wire::Handover result) const {
  result.set_trial_passed(true);
  return Store(std::move(result), file_);
}

std::vector<std::string> Succession::EnvironmentWith(int handover) {
  std::vector<std::string> entries = {absl::StrCat(kHandoverVariable, "=", handover)};
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

absl::StatusOr<wire::Handover> Succession::Try(wire::Handover terms,
                                               const std::function<bool()>& goes_on) const {
  const Fd file(memfd_create("clutch-handover", MFD_CLOEXEC));
  const Fd errors(memfd_create("clutch-errors", MFD_CLOEXEC));
  terms.set_is_trial(true);
  RETURN_IF_ERROR(Store(std::move(terms), file));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  const absl::Cleanup destroy = [&] { posix_spawn_file_actions_destroy(&files); };
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&files, errors.get(), stream);
  // Onto itself, which keeps it open.
  posix_spawn_file_actions_adddup2(&files, file.get(), file.get());
  std::vector<std::string> environment = EnvironmentWith(file.get());
  pid_t pid = 0;
  if (const int error = posix_spawn(&pid, program_.c_str(), &files, nullptr, arguments_,
                                    PointersTo(environment).data()))
    return absl::ErrnoToStatus(error, "cannot run " + program_);

  const Fd process = OpenProcess(pid);
  const auto deadline = std::chrono::steady_clock::now() + kLongestTrial;
  bool ended = false;
  while (!(ended = AwaitReadable(process.get(), std::chrono::milliseconds(50))) && goes_on() &&
         std::chrono::steady_clock::now() < deadline) {
  }
  kill(pid, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
  if (!ended) return absl::AbortedError("its trial was cut short");
  if (absl::StatusOr<wire::Handover> result = Load(file);
      status == 0 && result.ok() && result->trial_passed())
    return result;
  if (WIFSIGNALED(status))
    return absl::InternalError(
        absl::StrCat("it crashed (SIG", sigabbrev_np(WTERMSIG(status)), ")"));
  const std::string words = LastWords(errors, kLastWordsBytes);
  return absl::FailedPreconditionError(words.empty() ? program_ + " did not answer as a daemon"
                                                     : words);
}

void Succession::CloseAllAtExec() { close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC); }

absl::Status Succession::Become(wire::Handover handover) const {
  const Fd file(memfd_create("clutch-handover", 0));
  handover.set_program(program_);
  RETURN_IF_ERROR(Store(std::move(handover), file));
  std::vector<std::string> environment = EnvironmentWith(file.get());
  execve(program_.c_str(), arguments_, PointersTo(environment).data());
  Log(Message(SystemError("this version stays, since ", program_, " cannot be run")));
  execve("/proc/self/exe", arguments_, PointersTo(environment).data());
  return SystemError("cannot restart");
}

}  // namespace clutch::daemon

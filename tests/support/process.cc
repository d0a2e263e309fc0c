#include "tests/support/process.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "proto/base/files.h"
#include "tests/support/wait.h"

namespace clutch::test {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::string ContentOf(const Fd& file) {
  return ReadFile("/proc/self/fd/" + std::to_string(file.get())).value_or("");
}

}  // namespace

Process::Process(const Command& command)
    : output_(memfd_create("output", MFD_CLOEXEC)), errors_(memfd_create("errors", MFD_CLOEXEC)) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!command.environment.contains(std::string(*entry, strcspn(*entry, "="))))
      variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : command.environment) {
    if (!value.empty()) variables.push_back(absl::StrCat(name, "=", value));
  }
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(variables);
  int ends[2] = {-1, -1};
  if (pipe2(ends, O_CLOEXEC) != 0) std::abort();
  const Fd reading(ends[0]);
  input_ = Fd(ends[1]);
  // Several processes can write to one of these.
  for (const Fd* file : {&output_, &errors_}) fcntl(file->get(), F_SETFL, O_APPEND);
  pid_ = fork();
  if (pid_ < 0) std::abort();
  if (pid_ != 0) return;
  dup2(reading.get(), STDIN_FILENO);
  dup2(output_.get(), STDOUT_FILENO);
  dup2(errors_.get(), STDERR_FILENO);
  if (command.uid && (setgroups(command.groups.size(), command.groups.data()) != 0 ||
                      setgid(*command.uid) != 0 || setuid(*command.uid) != 0 || chdir("/") != 0)) {
    _exit(126);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execvpe(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  if (!Running()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Process::output() const { return ContentOf(output_); }

std::string Process::errors() const { return ContentOf(errors_); }

bool Process::Running() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_)
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return !status_;
}

void Process::Signal(int signal) {
  if (Running()) kill(pid_, signal);
}

bool Process::Await(const std::string& text) {
  const auto seen = [&] { return (output() + errors()).contains(text); };
  Eventually([&] { return seen() || !Running(); }, 90s);
  return seen();
}

int Process::Finish() {
  input_ = Fd();
  Eventually([this] { return !Running(); }, 120s);
  return status_.value_or(-1);
}

Outcome RunToEnd(const Command& command) {
  Process process(command);
  const int status = process.Finish();
  return {status, process.output(), process.errors()};
}

}  // namespace clutch::test

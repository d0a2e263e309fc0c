// Child processes that a test starts, talks to and ends.
#pragma once

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/base/fd.h"

namespace clutch::test {

struct Command {
  std::vector<std::string> arguments;
  // Added to this process's. An empty value removes a variable.
  std::map<std::string, std::string> environment;
  // Also its group. Needs root.
  std::optional<uid_t> uid;
  std::vector<gid_t> groups;
};

class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  std::string output() const;
  std::string errors() const;
  // Whether the text appears on either stream before the process ends.
  bool Await(const std::string& text);
  bool Running();
  void Signal(int signal);
  // Closes its standard input and waits. A signal gives 128 and its number, and a hang gives -1.
  int Finish();

 private:
  pid_t pid_;
  std::optional<int> status_;
  Fd input_;
  Fd output_;
  Fd errors_;
};

struct Outcome {
  int status;
  std::string output;
  std::string errors;
};

Outcome RunToEnd(const Command& command);

}  // namespace clutch::test

#pragma once

#include <string>

#include "absl/status/status.h"

namespace clutch::daemon {

// One line on standard error. Users' text in it cannot make a second.
void Log(const std::string& line);
void KeepQuiet();

// Logs the refusal, unless there is a flood of them, and returns it.
absl::Status Refused(const std::string& who, absl::Status why);
uint64_t RefusalCount();

}  // namespace clutch::daemon

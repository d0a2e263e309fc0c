// Puts the daemon's parts together and runs them until a signal says to stop.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace clutch::daemon {

struct Options {
  std::string socket;
  std::string state_dir;
  // Empty for none.
  std::string config;
  std::string listen;
  std::vector<std::string> drivers;
  // Serves one `clutch run`: logs nothing, shares its state folder, stops at once, and does without
  // a sandbox where none can be made.
  bool is_private = false;
};

// `arguments` are the program's own, for a restart.
absl::Status Run(const Options& options, char** arguments);

}  // namespace clutch::daemon

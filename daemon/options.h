// The daemon's flags.
#pragma once

#include <string>
#include <vector>

namespace clutch::daemon {

struct Options {
  std::string socket;
  std::string state_dir;
  // Empty for none.
  std::string config;
  std::string listen;
  std::string kubelet;
  std::vector<std::string> drivers;
  // Serves one `clutch run`: logs nothing, shares its state folder, stops at once, and does without
  // a sandbox where none can be made.
  bool is_private = false;
};

}  // namespace clutch::daemon

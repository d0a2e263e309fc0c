// Finds the settings that are valid, but would not do what they say.
#pragma once

#include "daemon/config/config.h"

namespace clutch::daemon {

struct KnownTenants {
  // Besides the system's users.
  std::set<std::string> granted;
  // Namespaces and an operator's certificates cannot be listed.
  bool are_all = true;
};

// Marks the sections that are loose. Returns a warning for each name that still fits nothing.
std::vector<std::string> ReviewNames(Config& config, const KnownTenants& known);

// A line for each setting that differs, and that only a restart applies.
std::vector<std::string> ChangesThatNeedARestart(const Config& started, const Config& now);

}  // namespace clutch::daemon

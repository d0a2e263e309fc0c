// Reads the settings, and logs those that would not do what they say.
#pragma once

#include "daemon/config/settings.h"
#include "daemon/options.h"

namespace clutch::daemon {

absl::StatusOr<Config> ReviewedConfig(const std::string& text, const Options& options);
absl::StatusOr<Config> LoadConfig(const Options& options);
// Returns whether the file was valid. `started` is what the daemon began with.
bool Reload(const Options& options, const Config& started, Settings& settings);
// What those would log now.
std::vector<std::string> ReviewSettings(const Options& options, const Config& started, Config now);

}  // namespace clutch::daemon

#include "daemon/loading.h"

#include "daemon/auth/authority.h"
#include "daemon/config/log.h"
#include "daemon/config/review.h"

namespace clutch::daemon {
namespace {

std::vector<std::string> WarningsOfNames(Config& config, const Options& options) {
  const auto granted = Authority::GrantedNames(options.state_dir);
  std::vector<std::string> warnings = ReviewNames(
      config, {granted.value_or(std::set<std::string>()), granted && options.kubelet.empty()});
  for (std::string& warning : warnings) warning.insert(0, options.config + ": ");
  return warnings;
}

}  // namespace

absl::StatusOr<Config> ReviewedConfig(const std::string& text, const Options& options) {
  ASSIGN_OR_RETURN(Config config, ParseConfig(text, options.config));
  for (const std::string& warning : WarningsOfNames(config, options)) Log(warning);
  return config;
}

absl::StatusOr<Config> LoadConfig(const Options& options) {
  ASSIGN_OR_RETURN(const std::string text, ReadConfig(options.config));
  return ReviewedConfig(text, options);
}

bool Reload(const Options& options, const Config& started, Settings& settings) {
  if (options.config.empty()) {
    Log("there is no configuration file to reload");
    return false;
  }
  absl::StatusOr<Config> config = LoadConfig(options);
  if (!config.ok()) {
    Log("keeping the old settings: " + Message(config.status()));
    return false;
  }
  for (const std::string& change : ChangesThatNeedARestart(started, *config)) Log(change);
  settings.Replace(*std::move(config));
  Log("reloaded " + options.config);
  return true;
}

std::vector<std::string> ReviewSettings(const Options& options, const Config& started, Config now) {
  std::vector<std::string> warnings = WarningsOfNames(now, options);
  warnings.append_range(ChangesThatNeedARestart(started, now));
  return warnings;
}

}  // namespace clutch::daemon

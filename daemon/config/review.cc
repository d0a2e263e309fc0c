#include "daemon/config/review.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "daemon/config/users.h"

namespace clutch::daemon {
namespace {

using Exists = std::function<bool(const std::string&)>;

// A user or group with no entry goes by its number.
bool IsNumber(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, absl::ascii_isdigit);
}

// Returns whether it fits anything.
bool Review(Config::Section& section, const Exists& exists) {
  section.is_loose = !exists(section.name);
  return !section.is_loose || exists(Folded(section.name)) ||
         exists(std::string(absl::StripAsciiWhitespace(section.name)));
}

}  // namespace

std::vector<std::string> ReviewNames(Config& config, const KnownTenants& known) {
  const Exists is_group = [](const std::string& name) {
    return FindGroup(name) ||
           (IsNumber(name) && GroupOf(std::strtoul(name.c_str(), nullptr, 10)).name == name);
  };
  const Exists is_tenant = [&](const std::string& name) {
    return name == "default" || known.granted.contains(name) || !GroupsOfUser(name).empty() ||
           (IsNumber(name) && UserName(std::strtoul(name.c_str(), nullptr, 10)) == name);
  };
  std::vector<std::string> warnings;
  for (Config::Section& section : config.groups) {
    if (!Review(section, is_group))
      warnings.push_back(absl::StrCat("line ", section.line, ": [group.", section.name,
                                      "] applies to nobody: there is no such group"));
  }
  for (Config::Section& section : config.tenants) {
    if (!Review(section, is_tenant) && known.are_all && config.tls_key.empty() &&
        std::ranges::none_of(known.granted, std::bind_front(&Config::Section::IsFor, &section)))
      warnings.push_back(
          absl::StrCat("line ", section.line, ": [tenant.", section.name,
                       "] applies to nobody yet: no user or credential has that name"));
  }
  // Only the package makes the usual one.
  if (!config.admin_group.empty() && config.admin_group != Config().admin_group &&
      !FindGroup(config.admin_group))
    warnings.push_back("daemon.admin_group: there is no group " + config.admin_group);
  return warnings;
}

std::vector<std::string> ChangesThatNeedARestart(const Config& started, const Config& now) {
  std::vector<std::string> lines;
  const auto compare = [&](const char* key, auto member) {
    if (started.*member != now.*member)
      lines.push_back(absl::StrCat(key, " has changed, and needs `clutch restart`"));
  };
  compare("daemon.socket_group", &Config::socket_group);
  compare("daemon.metrics_listen", &Config::metrics_listen);
  compare("daemon.turns", &Config::turns);
  compare("worker.sandbox", &Config::sandbox);
  compare("tls.certificate", &Config::tls_certificate);
  compare("tls.key", &Config::tls_key);
  compare("tls.client_authority", &Config::tls_client_authority);
  return lines;
}

}  // namespace clutch::daemon

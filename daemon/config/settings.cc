#include "daemon/config/settings.h"

#include "daemon/config/users.h"

namespace clutch::daemon {
namespace {

Quota QuotaWithGroups(const Config& config, const std::string& tenant,
                      const std::vector<gid_t>& of_process) {
  if (config.groups.empty()) return config.QuotaOf(tenant);
  std::set<std::string> names;
  for (const auto& groups : {GroupsOfUser(tenant), of_process}) {
    for (const gid_t group : groups) names.insert(GroupOf(group).name);
  }
  return config.QuotaOf(tenant, names);
}

}  // namespace

std::shared_ptr<const Config> Settings::Get() const {
  const MutexLock lock(mutex_);
  return config_;
}

void Settings::Replace(Config config) {
  MutexLock lock(mutex_);
  config_ = std::make_shared<Config>(std::move(config));
  const std::map<std::string, Member> known = members_;
  lock.Unlock();
  for (const auto& [tenant, member] : known) NoteGroups(tenant, member.process_groups);
}

Quota Settings::QuotaOf(const Account& account) const {
  const MutexLock lock(mutex_);
  const auto member = members_.find(account.tenant);
  Quota quota = member != members_.end() ? member->second.quota : config_->QuotaOf(account.tenant);
  if (const auto& share = account.share) {
    quota.memory = std::min(quota.memory.value_or(UINT64_MAX), share->units_size() * kPodUnitBytes);
    quota.devices &= share->devices();
    quota.weight = std::max(quota.weight * share->fraction(), Quota::kLeastWeight);
  }
  return quota;
}

void Settings::NoteGroups(const std::string& tenant, const std::vector<gid_t>& of_process) const {
  while (true) {
    const std::shared_ptr<const Config> config = Get();
    const Quota quota = QuotaWithGroups(*config, tenant, of_process);
    const MutexLock lock(mutex_);
    if (config != config_) continue;
    members_[tenant] = {of_process, quota};
    return;
  }
}

}  // namespace clutch::daemon

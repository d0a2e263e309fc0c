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

// A share outlasts its daemon, and the next one may number the devices otherwise.
Quota WithinShare(Quota quota, const wire::PodShare& share, const OfferedDevices& offered) {
  const uint64_t units = share.units_size();
  uint64_t devices = 0;
  uint64_t their_units = 0;
  for (const auto& [name, device] : offered) {
    if (!std::ranges::contains(share.units(), name, DeviceOfUnit)) continue;
    devices |= uint64_t{1} << (device.id - 1);
    their_units += device.units;
  }
  quota.memory = std::min(quota.memory.value_or(UINT64_MAX), units * kPodUnitBytes);
  quota.devices &= devices;
  quota.weight =
      std::max(quota.weight * units / std::max<double>(their_units, units), Quota::kLeastWeight);
  return quota;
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
  const Quota quota =
      member != members_.end() ? member->second.quota : config_->QuotaOf(account.tenant);
  return account.share ? WithinShare(quota, *account.share, *offered_) : quota;
}

std::shared_ptr<const OfferedDevices> Settings::offered_to_pods() const {
  const MutexLock lock(mutex_);
  return offered_;
}

void Settings::OfferToPods(OfferedDevices devices) {
  const MutexLock lock(mutex_);
  offered_ = std::make_shared<OfferedDevices>(std::move(devices));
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

// The settings in force, which a reload replaces whole.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "daemon/config/account.h"
#include "daemon/config/config.h"
#include "daemon/config/pod_units.h"
#include "proto/base/mutex.h"

namespace clutch::daemon {

class Settings {
 public:
  explicit Settings(Config config) { Replace(std::move(config)); }

  std::shared_ptr<const Config> Get() const;
  void Replace(Config config);

  // With what the tenant's groups give it, and within the share of a pod.
  Quota QuotaOf(const Account& account) const;
  // Looks up the groups of a tenant that is calling. Those of its process count too.
  void NoteGroups(const std::string& tenant, const std::vector<gid_t>& of_process) const;
  // Of those that its quota allows.
  uint64_t UndrainedDevices(const Account& account) const {
    return QuotaOf(account).devices & ~drained_devices;
  }

  // A new object whenever cards have come or gone.
  std::shared_ptr<const OfferedDevices> offered_to_pods() const;
  void OfferToPods(OfferedDevices devices);

  // Bit N - 1 stands for device N.
  std::atomic<uint64_t> drained_devices = 0;

 private:
  struct Member {
    std::vector<gid_t> process_groups;
    Quota quota;
  };

  mutable Mutex mutex_;
  std::shared_ptr<const Config> config_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const OfferedDevices> offered_ ABSL_GUARDED_BY(mutex_) =
      std::make_shared<OfferedDevices>();
  // A look-up can take a network's round trip, so it is made at a call or a reload, without the
  // lock.
  mutable std::map<std::string, Member> members_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

// Each container that has a share gets a pair of sockets of its own, which is how the daemon knows
// it. They lie in a folder that only that container has mounted:
//
//   pods/            only the daemon's user can enter
//     ID/            the sockets; the id follows from the units
//     ID.share       whose they are, for the next daemon
#pragma once

#include "daemon/kubernetes/units.h"
#include "daemon/rpc/local_listener.h"

namespace clutch::daemon {

class PodSockets {
 public:
  PodSockets(Core core, std::filesystem::path folder)
      : core_(std::move(core)), folder_(std::move(folder)) {}

  // Serves those that an earlier daemon did.
  absl::Status Start(const wire::Handover& inherited);
  void Bequeath(wire::Handover& to);

  std::filesystem::path FolderOf(const UnitNames& units) const { return folder_ / IdOf(units); }
  // For a container that is about to start. Whichever had any of its units is over, so its jobs and
  // sockets end.
  absl::Status Open(const std::string& pod_namespace, const std::string& pod,
                    const UnitNames& units);

 private:
  struct Served {
    wire::PodShare share;
    std::unique_ptr<LocalListener> listener;
  };

  static std::string IdOf(UnitNames units);
  absl::Status Serve(const wire::PodShare& share, const DescriptorNumbers& inherited)
      REQUIRES_LOCK(mutex_);
  void Retire(const std::string& id) REQUIRES_LOCK(mutex_);

  const Core core_;
  const std::filesystem::path folder_;
  Mutex mutex_;
  // No two have a unit in common.
  std::map<std::string, Served> served_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

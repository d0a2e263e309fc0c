// Applies DeviceRoom to each device: reads the jobs' status pages, and writes back what it decides.
#pragma once

#include "daemon/jobs/job.h"
#include "daemon/launch/host_memory.h"
#include "daemon/policy/device_room.h"

namespace clutch::daemon {

class Rationing {
 public:
  // Returns whether a job is waiting for room.
  bool Review(const RunningJobs& jobs, const std::map<uint64_t, DeviceUsers>& by_device,
              const Config& config, uint64_t now_ns);

 private:
  uint64_t SwapLeftFor(uint64_t device_id, const Config& config) const;

  std::map<uint64_t, DeviceRoom> rooms_;
  HostMemory host_;
  uint64_t measured_ns_ = 0;
};

}  // namespace clutch::daemon

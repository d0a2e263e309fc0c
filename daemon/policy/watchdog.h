// Enforces quotas on running jobs: timeouts and measured memory.
#pragma once

#include "daemon/jobs/job_table.h"
#include "daemon/launch/host_memory.h"
#include "daemon/policy/kernel_timer.h"

namespace clutch::daemon {

class Watchdog {
 public:
  Watchdog(const Settings& settings, JobTable& jobs) : settings_(settings), jobs_(jobs) {}

  // Returns how long to wait before the next call; negative while there is no job.
  std::chrono::milliseconds Tick();

 private:
  struct Watch {
    uint64_t cpu_ns = 0;
    uint64_t cpu_used_ns = 0;
    KernelTimer timer;
    uint64_t oom_score = 0;
  };

  void CheckTimeouts(const RunningJobs& jobs, uint64_t now, uint64_t elapsed);
  static bool Runs(const RunningJob& job, const ServedDevice& device);
  void PrepareForShortage(const RunningJobs& jobs);
  void CheckFootprints(const RunningJobs& jobs);

  const Settings& settings_;
  JobTable& jobs_;
  const uint64_t host_bytes_ = MeasureHostMemory().total_bytes;
  std::map<uint64_t, Watch> watches_;
  uint64_t last_tick_ns_ = 0;
  uint64_t last_footprint_ns_ = 0;
};

}  // namespace clutch::daemon

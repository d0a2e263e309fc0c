// Applies the policies that share devices: reads the jobs' status pages, keeps the accounts of
// time, and writes back who may go on.
#pragma once

#include <cmath>

#include "daemon/jobs/job_table.h"
#include "daemon/policy/device_share.h"
#include "daemon/policy/rationing.h"

namespace clutch::daemon {

class Arbiter {
 public:
  // `hasten` is called when the next Tick() is due sooner than the last one said.
  Arbiter(const Settings& settings, JobTable& jobs, std::function<void()> hasten)
      : settings_(settings), jobs_(jobs), hasten_(std::move(hasten)) {}

  // Returns how long to wait before the next call; negative while there is no job.
  std::chrono::milliseconds Tick();
  // For a job's own thread, when its worker has news.
  void Review();

 private:
  struct Record {
    // As they were last read.
    std::map<uint64_t, uint64_t> busy_ns;
    uint64_t cpu_ns = 0;
    uint64_t uses = 0;
    bool waiting = false;
  };

  // A job during one review.
  struct Entry {
    RunningJob& job;
    Record& record;
    Quota quota;
    std::string account;
    uint64_t paced_devices = 0;
    uint64_t held_devices = 0;
    bool reports = false;
    bool stopped = false;
    bool waiting = false;
  };

  double ReviewAll() REQUIRES_LOCK(mutex_);
  double Share(const ServedDevice& device, std::span<Entry* const> users, uint64_t now_ns,
               double elapsed) REQUIRES_LOCK(mutex_);
  static std::vector<double> DivideTime(const ServedDevice& device, std::span<Entry* const> users,
                                        uint64_t now_ns, double elapsed);
  static void Apply(const Entry& entry, double elapsed);

  const Settings& settings_;
  JobTable& jobs_;
  const std::function<void()> hasten_;

  Mutex mutex_;
  std::map<uint64_t, Record> records_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, DeviceShare> shares_ ABSL_GUARDED_BY(mutex_);
  Rationing rationing_ ABSL_GUARDED_BY(mutex_);
  uint64_t reviewed_ns_ ABSL_GUARDED_BY(mutex_) = worker::NowNs();
  // What the last Tick() returned, in seconds.
  double period_ ABSL_GUARDED_BY(mutex_) = INFINITY;
};

}  // namespace clutch::daemon

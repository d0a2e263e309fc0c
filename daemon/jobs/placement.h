// The devices as a tenant sees them, and which of them a new program should take.
#pragma once

#include <list>

#include "daemon/jobs/job_table.h"

namespace clutch::daemon {

class Placement {
 public:
  Placement(const Settings& settings, const Hardware& hardware, const JobTable& jobs)
      : settings_(settings), hardware_(hardware), jobs_(jobs) {}

  // With `place`, the caller's program is counted on the least loaded device until it uses that.
  // Fails, with the reason, if it could use no device.
  absl::StatusOr<wire::Catalog> CatalogFor(const Account& account, bool place);
  absl::Status CheckUndrained(const Account& account) const;
  // Those that could take one of the tenant's jobs, with their loads and their whole memory.
  std::vector<wire::Device> Candidates(const Account& account);
  // Notices jobs that have come to their devices.
  void Refresh();
  // The same choice among some devices, where bit N - 1 stands for device N. Zero if there is none.
  uint64_t Place(const std::string& tenant, uint64_t candidates);

 private:
  // A program that has chosen a device, and has no job there yet.
  struct Promise {
    std::string tenant;
    uint64_t device;
    Job::Clock::time_point expires;
  };

  // By id.
  std::map<uint64_t, double> LoadsOf(const Inventory& inventory, uint64_t devices)
      REQUIRES_LOCK(mutex_);
  uint64_t Choose(const std::map<uint64_t, double>& loads, const std::string* promised_to)
      REQUIRES_LOCK(mutex_);
  void LimitFreeMemory(wire::Device& device, const Account& account) const;

  const Settings& settings_;
  const Hardware& hardware_;
  const JobTable& jobs_;
  Mutex mutex_;
  std::list<Promise> promises_ ABSL_GUARDED_BY(mutex_);
  // The jobs that had been seen on each device at the last look.
  std::set<std::pair<uint64_t, uint64_t>> seen_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

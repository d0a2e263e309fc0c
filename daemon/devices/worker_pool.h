// Workers that have loaded their drivers and wait for a job.
//
// A sandbox holds one tenant's build cache, and one account's devices, so each recent account has a
// warm worker of its own.
#pragma once

#include <list>

#include "daemon/devices/hardware.h"

namespace clutch::daemon {

class WorkerPool {
 public:
  WorkerPool(Launcher& launcher, const Hardware& hardware, const Settings& settings)
      : launcher_(launcher), hardware_(hardware), settings_(settings) {}

  // The account's warm worker, or else a new one.
  absl::StatusOr<std::unique_ptr<WorkerProcess>> Take(
      const Account& account, const std::shared_ptr<const Inventory>& inventory);
  // Has Maintain() warm a worker for the account, no sooner than `delay` from now.
  void Expect(const Account& account, std::chrono::milliseconds delay = {});
  // Starts the workers that are due, and replaces those that are out of date.
  void Maintain();
  // Not while that runs.
  void Clear();
  void NoteCrash(const WorkerProcess& worker, const Account& account) const {
    launcher_.DistrustCache(worker, account.tenant);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Slot {
    std::string key() const { return account.key(); }

    Account account;
    Clock::time_point expected;
    Clock::time_point due;
    std::unique_ptr<WorkerProcess> worker;
    // What the worker was started with.
    std::shared_ptr<const Inventory> inventory;
    std::shared_ptr<const Config> config;
    uint64_t devices = 0;
  };

  bool IsOutdated(const Slot& slot, const std::shared_ptr<const Inventory>& inventory) const;
  bool IsUsable(const Slot& slot, const std::shared_ptr<const Inventory>& inventory) const;

  Launcher& launcher_;
  const Hardware& hardware_;
  const Settings& settings_;
  Mutex mutex_;
  // The latest first.
  std::list<Slot> slots_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

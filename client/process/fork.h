// A forked child has its parent's memory and descriptors, and none of its other threads.
#pragma once

#include <atomic>
#include <list>

#include "absl/functional/function_ref.h"
#include "client/process/lock.h"

namespace clutch::client {

// Grows in a forked child. It needs no lock.
uint64_t ForkCount();

// Hears of each fork while it lives. The lock is held from before the fork until after it.
class ForkObserver {
 public:
  ForkObserver(const ForkObserver&) = delete;
  ForkObserver& operator=(const ForkObserver&) = delete;

  virtual void BeforeFork() {}
  virtual void AfterForkInParent() {}
  virtual void AfterForkInChild() = 0;

 protected:
  ForkObserver();
  ~ForkObserver();

 private:
  std::list<ForkObserver*>::iterator entry_;
};

// Lets one thread at a time do work that lets go of the lock. No fork waits for it.
class SingleFlight final : ForkObserver {
 public:
  void Run(absl::FunctionRef<void()> work) MAY_UNLOCK;

 private:
  void AfterForkInChild() override { busy_ = false; }

  std::atomic<bool> busy_ = false;
};

}  // namespace clutch::client

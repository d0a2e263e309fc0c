// The daemon's periodic work.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "proto/base/fd.h"

namespace clutch::daemon {

// Calls a step again after the time that it returns, or sooner when woken.
class Loop {
 public:
  void Start(std::function<std::chrono::milliseconds()> step) {
    thread_ = std::thread([this, step = std::move(step)] {
      for (; !stopping_; waker_.Clear()) AwaitReadable(waker_.fd(), step());
    });
  }
  void Wake() const { waker_.Wake(); }
  void Stop() {
    stopping_ = true;
    Wake();
    if (thread_.joinable()) thread_.join();
  }

 private:
  Waker waker_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

// Whether `period` has passed since it last said so.
class Every {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Every(Clock::duration period) : period_(period) {}
  bool Due() {
    if (Clock::now() < next_) return false;
    next_ = Clock::now() + period_;
    return true;
  }

 private:
  const Clock::duration period_;
  Clock::time_point next_ = Clock::now() + period_;
};

}  // namespace clutch::daemon

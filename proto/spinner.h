#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace clutch {

// Polls briefly before a wait goes to sleep, for as long as that pays.
//
// It yields between polls, so a CPU device's threads get the core at once. When a yield loses the
// core for long, the machine is busy, and a sleeper would have been woken sooner: the next waits
// then go straight to sleep.
class Spinner {
 public:
  using Clock = std::chrono::steady_clock;

  template <typename Ready>
  bool Spin(Ready ready, Clock::duration budget = std::chrono::microseconds(200)) {
    if (waits_to_skip_ > 0) {
      --waits_to_skip_;
      return ready();
    }
    Clock::time_point now = Clock::now();
    const Clock::time_point deadline = now + budget;
    while (!ready()) {
      if (now >= deadline) return false;
      sched_yield();
      const Clock::time_point before = std::exchange(now, Clock::now());
      if (now - before > kLostCore) {
        waits_to_skip_ = penalty_;
        penalty_ = std::min(2 * penalty_ + 1, kMaxPenalty);
        return ready();
      }
    }
    if (penalty_ > 0) --penalty_;
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kLostCore{500};
  static constexpr int kMaxPenalty = 255;

  int waits_to_skip_ = 0;
  int penalty_ = 0;
};

}  // namespace clutch

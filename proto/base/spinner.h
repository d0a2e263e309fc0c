#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace clutch {

inline int UsableCores() {
  static const int cores = [] {
    cpu_set_t usable;
    return sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
  }();
  return cores;
}

// Polls briefly before a wait goes to sleep, for as long as that pays.
//
// It yields between polls, so a CPU device's threads get the core at once. When a yield loses the
// core for long, the machine is busy, and a sleeper would have been woken sooner: the next waits
// then go straight to sleep. With cores to spare, it polls for longer, and at first without
// yielding.
class Spinner {
 public:
  template <typename Ready>
  bool Spin(Ready ready) {
    using namespace std::chrono_literals;
    if (waits_to_skip_ > 0) {
      --waits_to_skip_;
      return ready();
    }
    const bool roomy = UsableCores() > 4;
    const auto start = std::chrono::steady_clock::now();
    for (auto now = start; !ready();) {
      if (now - start >= (roomy ? 2000us : 200us)) return false;
      if (!roomy || penalty_ != 0 || now - start > 20us) sched_yield();
      const auto before = std::exchange(now, std::chrono::steady_clock::now());
      if (now - before > 500us) {
        waits_to_skip_ = penalty_;
        penalty_ = std::min(2 * penalty_ + 1, kMaxPenalty);
        return ready();
      }
    }
    if (penalty_ > 0) --penalty_;
    return true;
  }

  // Whether recent waits have lost the core for long.
  bool machine_is_busy() const { return penalty_ != 0; }

 private:
  static constexpr int kMaxPenalty = 255;

  int waits_to_skip_ = 0;
  int penalty_ = 0;
};

}  // namespace clutch

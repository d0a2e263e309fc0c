// The big lock, which guards all of the ICD's state.
//
// Every function of the ICD runs with it, unless it says otherwise. One that waits, copies much or
// writes to a stream lets go of it meanwhile, and anything may have changed when it returns. Such a
// function is marked MAY_UNLOCK, and Clang checks that its callers are too (tools/lint).
#pragma once

#include <semaphore.h>

#include <mutex>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "proto/base/spinner.h"

namespace clutch::client {

// What a thread sleeps on, without the lock.
class Alarm {
 public:
  Alarm() { sem_init(&rung_, 0, 0); }
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { sem_destroy(&rung_); }

  void Await() {
    while (sem_wait(&rung_) != 0) {
    }
  }

 private:
  friend class BigLock;

  sem_t rung_;
  Alarm* next_ = nullptr;
};

class BigLock {
 public:
  void lock() {
    // It is mostly held for less time than it takes to go to sleep, if its holder has a core.
    for (int attempt = 0; UsableCores() > 4 && attempt < kAttemptsBeforeSleep; ++attempt) {
      if (mutex_.try_lock()) return;
      for (int i = 0; i < 4; ++i) __builtin_ia32_pause();
    }
    mutex_.lock();
  }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() {
    Alarm* alarm = std::exchange(due_, nullptr);
    mutex_.unlock();
    while (alarm != nullptr) sem_post(&std::exchange(alarm, alarm->next_)->rung_);
  }

  // A thread that is woken sooner takes the holder's core, only to wait for the lock.
  void RingAtUnlock(Alarm& alarm) { alarm.next_ = std::exchange(due_, &alarm); }

 private:
  static constexpr int kAttemptsBeforeSleep = 32;

  std::mutex mutex_;
  Alarm* due_ = nullptr;
};

inline constinit BigLock big_lock;

// Only what has taken the lock itself may let go of it.
struct ABSL_LOCKABLE RightToUnlock {};
inline RightToUnlock right_to_unlock;
#define MAY_UNLOCK ABSL_EXCLUSIVE_LOCKS_REQUIRED(right_to_unlock)

class ABSL_SCOPED_LOCKABLE Locked {
 public:
  Locked() ABSL_EXCLUSIVE_LOCK_FUNCTION(right_to_unlock) { big_lock.lock(); }
  explicit Locked(std::adopt_lock_t) ABSL_EXCLUSIVE_LOCK_FUNCTION(right_to_unlock) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() ABSL_UNLOCK_FUNCTION() { big_lock.unlock(); }
};

class Unlocked {
 public:
  Unlocked() MAY_UNLOCK { big_lock.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { big_lock.lock(); }
};

// The big lock, for a condition variable to let go of.
class Waiting : public std::unique_lock<BigLock> {
 public:
  Waiting() MAY_UNLOCK : unique_lock(big_lock, std::adopt_lock) {}
  ~Waiting() { release(); }
};

}  // namespace clutch::client

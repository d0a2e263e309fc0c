// The big lock, which guards all of the ICD's state.
//
// Every function of the ICD runs with it, unless it says otherwise. One that waits, copies much or
// writes to a stream lets go of it meanwhile, and anything may have changed when it returns. Such a
// function is marked MAY_UNLOCK, and Clang checks that its callers are too (tools/lint).
#pragma once

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace clutch::client {

inline constinit std::mutex big_lock;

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
class Waiting : public std::unique_lock<std::mutex> {
 public:
  Waiting() MAY_UNLOCK : unique_lock(big_lock, std::adopt_lock) {}
  ~Waiting() { release(); }
};

}  // namespace clutch::client

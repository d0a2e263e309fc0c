// A mutex whose use Clang checks (tools/lint). absl::Mutex would do, but Debian's build of it is
// invisible to TSan, and checks for deadlocks at every lock.
#pragma once

#include <mutex>

#include "absl/base/thread_annotations.h"

#define REQUIRES_LOCK ABSL_EXCLUSIVE_LOCKS_REQUIRED

namespace clutch {

class ABSL_LOCKABLE Mutex : public std::mutex {};

class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { unlock(); }
};

}  // namespace clutch

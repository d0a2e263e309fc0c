// Numbers jobs, and never twice. The latest number is written over the one before, in a file of its
// own, which takes no room on a full disk and no wait for it.
#pragma once

#include <filesystem>

#include "proto/base/fd.h"
#include "proto/base/mutex.h"

namespace clutch::daemon {

class JobIds {
 public:
  // With an empty path, they begin at 1.
  explicit JobIds(std::filesystem::path file);

  uint64_t Next();
  uint64_t last();
  void SkipThrough(uint64_t id);
  // Makes the latest outlast a power cut.
  void Sync();

 private:
  void Store() REQUIRES_LOCK(mutex_);

  const std::filesystem::path path_;
  Mutex mutex_;
  Fd file_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_ ABSL_GUARDED_BY(mutex_) = 0;
  bool synced_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace clutch::daemon

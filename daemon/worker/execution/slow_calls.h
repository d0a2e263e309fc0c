// While the main thread is in a slow call of the driver, it cannot see commands end, and their time
// would run on towards the job's kernel_timeout. So a second thread then looks in its place.
#pragma once

#include "absl/functional/function_ref.h"
#include "daemon/worker/abi/status_page.h"
#include "daemon/worker/execution/lane.h"
#include "proto/base/serial_executor.h"

namespace clutch::worker {

class SlowCalls {
 public:
  SlowCalls(const LaneList& lanes, StatusPage& status) : lanes_(lanes), status_(status) {}

  // The call must leave the lanes alone.
  absl::Status Make(absl::FunctionRef<absl::Status()> call);

 private:
  void Watch();
  void Look() REQUIRES_LOCK(mutex_);

  const LaneList& lanes_;
  StatusPage& status_;

  Mutex mutex_;
  uint64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
  bool in_call_ ABSL_GUARDED_BY(mutex_) = false;
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  // How many of the lanes' commands had ended at the last look during this call.
  size_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  SerialExecutor watcher_{"clutch-watch"};
};

}  // namespace clutch::worker

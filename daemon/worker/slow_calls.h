// While the main thread is in a slow call of the driver, it cannot see commands end, and their time
// would run on towards the job's kernel_timeout. So a second thread then looks in its place.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/functional/function_ref.h"
#include "daemon/worker/lane.h"
#include "daemon/worker/status_page.h"

namespace clutch::worker {

class SlowCalls {
 public:
  SlowCalls(const LaneList& lanes, StatusPage& status) : lanes_(lanes), status_(status) {}
  ~SlowCalls();

  // The call must leave the lanes alone.
  absl::Status Make(absl::FunctionRef<absl::Status()> call);

 private:
  void Watch();
  void Look();

  const LaneList& lanes_;
  StatusPage& status_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t calls_ = 0;
  bool in_call_ = false;
  bool parked_ = false;
  bool stopping_ = false;
  // How many of the lanes' commands had ended at the last look during this call.
  size_t ended_ = 0;
  std::thread thread_;
};

}  // namespace clutch::worker

// Serves one job: reads its requests, hands them to their handlers and follows the driver.
#pragma once

#include "daemon/worker/build/builder.h"
#include "daemon/worker/execution/lanes.h"
#include "daemon/worker/session/driver_threads.h"
#include "proto/base/spinner.h"

namespace clutch::worker {

class Session {
 public:
  // The devices take the ids 1, 2, ...
  Session(std::vector<Device> devices, Channel channel, DaemonLink& daemon);

  // Returns when the client leaves (OK), or with the cause that ends the job.
  absl::Status Run();

 private:
  // Each returns whether it did anything.
  absl::StatusOr<bool> ServeRequests();
  absl::StatusOr<bool> ServeOthers();

  absl::Status Dispatch(const wire::Request& request);
  absl::Status Submit(const wire::Command& request, bool answered);
  absl::Status Perform(const wire::Call& request, Scope& scope);
  absl::Status Release(uint64_t id);
  absl::Status Answer(uint64_t number, const absl::Status& result, wire::Answer& answer);
  void AnswerDaemon(const wire::ToWorker& question);
  bool MustPause() const;
  // False once the client has left.
  bool Wait(Channel::Snapshot seen);

  Channel channel_;
  DaemonLink& daemon_;
  Accounts accounts_;
  Objects objects_;
  SpareMemory spares_{daemon_};
  Lanes lanes_;
  Builder builder_;
  Spinner spinner_;
  DriverThreads driver_threads_;
  std::chrono::microseconds nap_{};
  bool has_gpu_ = false;
  // Requests were left unread. Nothing wakes the worker when the daemon lets it go on.
  bool paused_ = false;
  // A lane moved during the last wait.
  bool moved_ = false;
  uint64_t progress_ = 0;
};

}  // namespace clutch::worker

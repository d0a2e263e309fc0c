// Runs the compiler on a thread of its own, so that a long build holds up no other call.
#pragma once

#include "daemon/worker/build/programs.h"
#include "proto/base/serial_executor.h"

namespace clutch::worker {

class Builder {
 public:
  // One piece of work. Only the worker's main thread creates and destroys it.
  struct Task {
    wire::Call request;
    uint64_t number = 0;
    std::shared_ptr<Program> program;
    std::vector<cl_device_id> devices;
    std::vector<std::shared_ptr<Program>> inputs;
    absl::Status status;
    wire::Answer answer;
  };

  // On the calling thread, before there is a job. Empty after a failure.
  static gpu::Program BuildAhead(const std::shared_ptr<Context>& context,
                                 const std::string& recipe);

  explicit Builder(StatusPage& status) : status_(status) {}

  // Takes a `build` or `get_binaries` call.
  absl::Status Start(const wire::Call& request, uint64_t number, Objects& objects);
  // Once has_finished(): the next task, with its results entered in its program.
  std::unique_ptr<Task> TakeFinished(Accounts& accounts);

  bool idle() const { return tasks_.empty(); }
  bool has_finished() const { return finished_ != 0; }
  // Woken when one has.
  const Waker& waker() const { return waker_; }

 private:
  StatusPage& status_;
  Waker waker_;
  // In the order in which they run. That many at its front have ended.
  std::deque<std::unique_ptr<Task>> tasks_;
  std::atomic<size_t> finished_ = 0;
  SerialExecutor compiler_{"clutch-build"};
};

}  // namespace clutch::worker

// Runs the compiler on a thread of its own, so that a long build holds up no other call.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "daemon/worker/creation.h"

namespace clutch::worker {

class Builder {
 public:
  // One piece of work. Only the worker's main thread creates and destroys it.
  struct Task {
    wire::Request request;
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
  ~Builder();

  // Takes a `build` or `get_binaries` request.
  absl::Status Start(const wire::Request& request, Objects& objects);
  // The next task that has ended, with its results entered in its program.
  std::unique_ptr<Task> TakeFinished(Accounts& accounts);

  bool has_finished() const { return has_finished_.load(std::memory_order_relaxed); }
  int waker() const { return waker_.fd(); }

 private:
  void Run();

  StatusPage& status_;
  Waker waker_;
  size_t unfinished_ = 0;
  std::atomic<bool> has_finished_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::unique_ptr<Task>> waiting_;
  std::deque<std::unique_ptr<Task>> finished_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace clutch::worker

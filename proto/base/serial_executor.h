#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "proto/base/mutex.h"

namespace clutch {

// Runs tasks in order, on one thread of its own.
class SerialExecutor {
 public:
  explicit SerialExecutor(const char* thread_name) : thread_name_(thread_name) {}
  // Waits for the task that is running, and drops the others.
  ~SerialExecutor();

  // Starts the thread, if that has not happened. It gets the caller's signal mask.
  void Start();
  // Also starts it.
  void Post(std::function<void()> task);
  // In place of Start(): runs the tasks on this thread, for as long as `work` takes on another.
  void RunDuring(const std::function<void()>& work);

 private:
  void Run();
  void Stop();

  const char* const thread_name_;
  std::thread thread_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool started_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace clutch

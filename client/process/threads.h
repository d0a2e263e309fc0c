// The ICD's own threads, which take none of the application's signals.
//
// They are never stopped, because applications call OpenCL from their global destructors.
#pragma once

#include <csignal>
#include <functional>

#include "client/process/lock.h"
#include "proto/base/serial_executor.h"

namespace clutch::client {

// Threads that start in its scope inherit that. Nothing may wait in it.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t previous_ = {};
};

void StartThread(const char* name, std::function<void()> body);

// Whether none of the application's code can run while this thread holds the lock: it is the
// application's only one, and no callback is under way.
bool IsApplicationStopped();

// A thread that runs tasks in order. It starts at its first use, and anew in a forked child.
class TaskThread {
 public:
  constexpr explicit TaskThread(const char* name) : name_(name) {}

  // Throws if there can be no thread, as Post() does without it.
  void Start();
  // Runs `work` without the lock, and then `then` with it. Either may be empty. Both are destroyed
  // with it, since they may have the last reference to an object.
  void Post(std::function<void()> work, std::function<void()> then = {});

 private:
  const char* const name_;
  SerialExecutor* executor_ = nullptr;
  uint64_t fork_count_ = 0;
};

}  // namespace clutch::client

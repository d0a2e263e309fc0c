// Runs the application's callbacks: in order, on a thread of their own, without the lock.
#pragma once

#include <functional>
#include <vector>

#include "client/process/lock.h"

namespace clutch::client {

// Callbacks are numbered from 1, in the order in which they run.
using CallbackNumber = uint64_t;

// Comes when a callback is registered, which can still be refused if no thread starts.
void PrepareForCallbacks();
// `function` is the application's function that it calls, if that is known.
CallbackNumber PostCallback(std::function<void()> callback, const void* function = nullptr);
// Destructor callbacks run newest first.
void PostDestructorCallbacks(std::vector<std::function<void()>>& callbacks);

// Returns once the callbacks up to this one have run, unless they may be waiting for the caller.
// That cannot be seen, so a function that has once taken two seconds is not waited for again.
void AwaitCallbacks(CallbackNumber last) MAY_UNLOCK;

// While one exists on this thread, PostCallback() collects into it, and it runs the callbacks at
// its end. A release that destroys an object thus returns after that object's callbacks.
class InlineCallbacks {
 public:
  InlineCallbacks() MAY_UNLOCK;
  InlineCallbacks(const InlineCallbacks&) = delete;
  InlineCallbacks& operator=(const InlineCallbacks&) = delete;
  ~InlineCallbacks();

 private:
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace clutch::client

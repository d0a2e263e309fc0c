// The ICD as a guest in the application's process: its one lock, its threads, fork and exit.
//
// Nothing here is ever destroyed, because applications call OpenCL from their global destructors.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace clutch::client {

// Guards all of the client's state. Whatever waits or copies much lets go of it meanwhile.
std::mutex& BigLock();

class Unlocked {
 public:
  Unlocked() { BigLock().unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { BigLock().lock(); }
};

// Threads that start in its scope take none of the application's signals.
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

// Grows in a forked child, which has none of the threads that its parent started.
uint64_t ForkCount();
void NoteForkInChild();

// Comes when a callback is registered, which can still be refused if no thread starts.
void PrepareForCallbacks();
// Each runs the application's code in order, on a thread of its own, without the lock.
void PostCallback(std::function<void()> callback);
void PostNativeKernel(std::function<void()> kernel);

// While one exists on this thread, PostCallback() collects into it, and it runs the callbacks at
// its end. A release that destroys an object thus returns after that object's callbacks.
class InlineCallbacks {
 public:
  InlineCallbacks();
  InlineCallbacks(const InlineCallbacks&) = delete;
  InlineCallbacks& operator=(const InlineCallbacks&) = delete;
  ~InlineCallbacks();

 private:
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace clutch::client

#include "client/process.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

namespace clutch::client {
namespace {

std::atomic<uint64_t> fork_count = 0;
// Guarded by the big lock, which is held for the whole life of an InlineCallbacks' collection.
std::vector<std::function<void()>>* collected = nullptr;

class SerialThread {
 public:
  // The one in `slot`, or a new one in a forked child.
  static SerialThread& In(SerialThread*& slot) {
    if (slot == nullptr || slot->fork_count_ != ForkCount()) slot = new SerialThread;
    return *slot;
  }

  void Start(const char* name) {
    if (!started_) StartThread(name, [this] { Run(); });
    started_ = true;
  }
  void Post(std::function<void()> work) {
    waiting_.push_back(std::move(work));
    posted_.notify_one();
  }

 private:
  void Run() {
    std::unique_lock lock(BigLock());
    while (true) {
      posted_.wait(lock, [this] { return !waiting_.empty(); });
      // Destroyed under the lock, since it may hold the last reference to an object.
      const std::function<void()> work = std::move(waiting_.front());
      waiting_.pop_front();
      const Unlocked unlocked;
      work();
    }
  }

  const uint64_t fork_count_ = ForkCount();
  bool started_ = false;
  std::deque<std::function<void()>> waiting_;
  std::condition_variable posted_;
};

SerialThread* callback_thread = nullptr;

}  // namespace

std::mutex& BigLock() {
  static constinit std::mutex lock;
  return lock;
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP}) sigdelset(&all, fault);
  pthread_sigmask(SIG_BLOCK, &all, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

void StartThread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  }).detach();
}

uint64_t ForkCount() { return fork_count; }

void NoteForkInChild() { ++fork_count; }

void PrepareForCallbacks() { SerialThread::In(callback_thread).Start("clutch-callback"); }

void PostCallback(std::function<void()> callback) {
  if (collected != nullptr) return collected->push_back(std::move(callback));
  SerialThread::In(callback_thread).Post(std::move(callback));
}

void PostNativeKernel(std::function<void()> kernel) {
  static SerialThread* thread = nullptr;
  SerialThread::In(thread).Start("clutch-native");
  thread->Post(std::move(kernel));
}

InlineCallbacks::InlineCallbacks() { collected = &callbacks_; }

InlineCallbacks::~InlineCallbacks() {
  collected = nullptr;
  if (callbacks_.empty()) return;
  const Unlocked unlocked;
  for (const auto& callback : callbacks_) callback();
}

}  // namespace clutch::client

#include "client/process/fork.h"

#include <pthread.h>

#include "absl/cleanup/cleanup.h"
#include "client/process/address_space.h"

namespace clutch::client {
namespace {

std::atomic<uint64_t> fork_count = 0;

std::list<ForkObserver*>& Observers() {
  static auto& observers = *new std::list<ForkObserver*>;
  return observers;
}

[[gnu::constructor]] void WatchForks() {
  pthread_atfork(
      [] {
        big_lock.lock();
        for (ForkObserver* observer : Observers()) observer->BeforeFork();
      },
      [] {
        const int fork_error = errno;
        for (ForkObserver* observer : Observers()) observer->AfterForkInParent();
        big_lock.unlock();
        errno = fork_error;
      },
      [] {
        ++fork_count;
        ForgetAreas();
        for (ForkObserver* observer : Observers()) observer->AfterForkInChild();
        big_lock.unlock();
      });
}

}  // namespace

uint64_t ForkCount() { return fork_count; }

ForkObserver::ForkObserver() : entry_(Observers().insert(Observers().end(), this)) {}

ForkObserver::~ForkObserver() { Observers().erase(entry_); }

void SingleFlight::Run(absl::FunctionRef<void()> work) {
  while (busy_.exchange(true)) {
    const Unlocked unlocked;
    busy_.wait(true);
  }
  const absl::Cleanup done = [this] {
    busy_ = false;
    busy_.notify_all();
  };
  work();
}

}  // namespace clutch::client

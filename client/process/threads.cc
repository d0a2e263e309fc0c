#include "client/process/threads.h"

#include "client/process/fork.h"

namespace clutch::client {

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

void TaskThread::Start() {
  if (executor_ != nullptr && fork_count_ == ForkCount()) return;
  auto executor = std::make_unique<SerialExecutor>(name_);
  const SignalsBlocked blocked;
  executor->Start();
  executor_ = executor.release();
  fork_count_ = ForkCount();
}

void TaskThread::Post(std::function<void()> work, std::function<void()> then) {
  Start();
  executor_->Post([work = std::move(work), then = std::move(then)]() mutable {
    if (work) work();
    const Locked locked;
    work = nullptr;
    if (then) then();
    then = nullptr;
  });
}

}  // namespace clutch::client

#include "client/process/threads.h"

#include <sys/stat.h>
#include <atomic>
#include "client/process/fork.h"

namespace clutch::client {
namespace {

// Neither counts more threads than there are, nor fewer tasks.
std::atomic<nlink_t> own_threads = 0;
std::atomic<int> unfinished_tasks = 0;
thread_local bool is_own_thread = false;

[[gnu::constructor]] void ForgetThreadsAtForks() {
  pthread_atfork(nullptr, nullptr, [] {
    own_threads = 0;
    unfinished_tasks = 0;
  });
}

}  // namespace

bool IsApplicationStopped() {
  if (is_own_thread || unfinished_tasks != 0) return false;
  const nlink_t own = own_threads;
  // A folder has two links, and one for each folder in it.
  struct stat tasks = {};
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 2 + own + 1 &&
         own == own_threads;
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
    is_own_thread = true;
    ++own_threads;
    body();
    --own_threads;
  }).detach();
}

void TaskThread::Start() {
  if (executor_ != nullptr && fork_count_ == ForkCount()) return;
  auto executor = std::make_unique<SerialExecutor>(name_);
  const SignalsBlocked blocked;
  executor->Start();
  ++own_threads;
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
    --unfinished_tasks;
  });
  ++unfinished_tasks;
}

}  // namespace clutch::client

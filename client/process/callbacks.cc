#include "client/process/callbacks.h"

#include <set>

#include "client/process/fork.h"
#include "client/process/threads.h"

namespace clutch::client {
namespace {

constexpr std::chrono::seconds kLongestAwaitedCallback{2};

TaskThread callback_thread("clutch-callback");
thread_local bool is_callback_thread = false;
// The lock is held for the whole life of an InlineCallbacks' collection.
std::vector<std::function<void()>>* collected = nullptr;

struct Backlog {
  // A new one in a forked child, where the parent's callbacks never run.
  static Backlog& Current() {
    static Backlog* backlog = nullptr;
    if (backlog == nullptr || backlog->fork_count != ForkCount()) backlog = new Backlog;
    return *backlog;
  }

  const uint64_t fork_count = ForkCount();
  CallbackNumber ran = 0;
  // Of those that have not run yet.
  std::deque<const void*> functions;
  std::set<const void*> not_awaited;
  std::condition_variable_any one_ran;
};

}  // namespace

void PrepareForCallbacks() { callback_thread.Start(); }

CallbackNumber PostCallback(std::function<void()> callback, const void* function) {
  if (collected != nullptr) {
    collected->push_back(std::move(callback));
    return 0;
  }
  Backlog& backlog = Backlog::Current();
  callback_thread.Post(
      [callback = std::move(callback)] {
        is_callback_thread = true;
        callback();
      },
      [&backlog] {
        ++backlog.ran;
        backlog.functions.pop_front();
        backlog.one_ran.notify_all();
      });
  backlog.functions.push_back(function);
  return backlog.ran + backlog.functions.size();
}

void PostDestructorCallbacks(std::vector<std::function<void()>>& callbacks) {
  for (; !callbacks.empty(); callbacks.pop_back()) PostCallback(std::move(callbacks.back()));
}

void AwaitCallbacks(CallbackNumber last) {
  if (last == 0 || is_callback_thread) return;
  Backlog& backlog = Backlog::Current();
  Waiting lock;
  while (backlog.ran < last && !backlog.functions.empty() &&
         !backlog.not_awaited.contains(backlog.functions.front())) {
    const auto has_run = [&, before = backlog.ran] { return backlog.ran != before; };
    if (!backlog.one_ran.wait_for(lock, kLongestAwaitedCallback, has_run))
      backlog.not_awaited.insert(backlog.functions.front());
  }
}

InlineCallbacks::InlineCallbacks() { collected = &callbacks_; }

InlineCallbacks::~InlineCallbacks() {
  collected = nullptr;
  if (callbacks_.empty()) return;
  const Unlocked unlocked;
  for (const auto& callback : callbacks_) callback();
}

}  // namespace clutch::client

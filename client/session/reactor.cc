#include "client/session/reactor.h"

#include <poll.h>

#include "absl/cleanup/cleanup.h"
#include "client/process/refusal.h"
#include "client/process/threads.h"

namespace clutch::client {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
constexpr size_t kShallowBacklog = 8;
constexpr int kTicksUntilIdle = 20;

}  // namespace

void Reactor::Start() {
  wakers_.emplace();
  Require(wakers_->listener && wakers_->background, CL_OUT_OF_HOST_MEMORY);
  StartThread("clutch-job", [this] { RunBackground(); });
}

void Reactor::Close() {
  closed_ = true;
  WakeWaiters();
  WakeBackgroundIfNeeded();
}

void Reactor::Abandon() { closed_ = abandoned_ = true; }

void Reactor::Wait(absl::FunctionRef<bool()> done, const void* group,
                   absl::FunctionRef<void()> first) {
  ++waiters_;
  const absl::Cleanup leave = [this] {
    --waiters_;
    WakeBackgroundIfNeeded();
  };
  first();
  Require(!abandoned_ || done(), CL_OUT_OF_RESOURCES);
  Serve({done, group}, kForever);
}

void Reactor::Serve(Waiter waiter, std::chrono::microseconds timeout) {
  while (!waiter.done()) {
    const Channel::Snapshot seen = closed_ ? Channel::Snapshot() : owner_.channel().Observe();
    const bool pumped = owner_.Pump();
    if (pumped && waiter.done()) break;
    if (RunTask(waiter) || pumped) continue;
    if (waiter.done()) break;
    if (!waiter.background) WakeBackgroundIfNeeded();
    if (listener_ != nullptr || closed_) {
      Sleep(waiter);
    } else {
      Listen(waiter, seen, timeout);
    }
    if (waiter.background) break;
  }
  HandOverListening();
}

std::deque<Reactor::Task>::iterator Reactor::FindTask(const Waiter& waiter) {
  return std::ranges::find_if(tasks_, [&](const Task& task) {
    return waiter.background || closed_ || task.group == waiter.group;
  });
}

bool Reactor::RunTask(const Waiter& waiter) {
  const auto task = FindTask(waiter);
  if (task == tasks_.end()) return false;
  const std::function<void()> run = std::move(task->run);
  tasks_.erase(task);
  HandOverListening();
  run();
  WakeWaiters();
  return true;
}

void Reactor::Sleep(Waiter& waiter) {
  waiter.woken = false;
  sleepers_.push_back(&waiter);
  {
    const Unlocked unlocked;
    waiter.alarm.Await();
  }
  std::erase(sleepers_, &waiter);
}

void Reactor::Listen(Waiter& waiter, Channel::Snapshot seen, std::chrono::microseconds timeout) {
  listens_for_room_ = owner_.AwaitsRoom();
  if (!listens_for_room_) seen.consumed.reset();
  listener_ = &waiter;
  // Behind a deep backlog the answer is far off, and on a small machine the worker needs the core.
  const bool polls = owner_.load().unfinished <= kShallowBacklog || UsableCores() > 4;
  Channel& channel = owner_.channel();
  Channel::Watch waker = {wakers_->listener.fd()};
  bool hung_up = false;
  {
    const Unlocked unlocked;
    if (!polls || !spinner_.Spin([&] { return channel.ChangedSince(seen) || interrupted_; }))
      hung_up = !channel.Sleep(seen, {&waker}, timeout).ok();
  }
  if (hung_up && !closed_) owner_.OnHangUp();
  listener_ = nullptr;
  if (interrupted_.exchange(false)) wakers_->listener.Clear();
  if (closed_) WakeWaiters();
}

void Reactor::WakeWaiters() {
  if (abandoned_) return;
  const auto has_work = [this](const Waiter& waiter) {
    return waiter.done() || FindTask(waiter) != tasks_.end();
  };
  for (Waiter* sleeper : sleepers_) {
    if (!sleeper->woken && has_work(*sleeper)) sleeper->Wake();
  }
  if (listener_ != nullptr &&
      (closed_ || owner_.AwaitsRoom() > listens_for_room_ || has_work(*listener_)) &&
      !interrupted_.exchange(true)) {
    wakers_->listener.Wake();
  }
}

void Reactor::HandOverListening() {
  if (abandoned_ || listener_ != nullptr || sleepers_.empty()) return;
  if (std::ranges::none_of(sleepers_, &Waiter::woken)) sleepers_.front()->Wake();
}

bool Reactor::NeedsBackground() const {
  if (!tasks_.empty()) return true;
  return !closed_ && (hung_up_ || (waiters_ == 0 && (owner_.load().urgent || owner_.AwaitsRoom())));
}

void Reactor::WakeBackgroundIfNeeded() {
  active_ = true;
  if (background_ == Background::kAwake || abandoned_) return;
  if (background_ == Background::kParked || closed_ || NeedsBackground()) {
    background_ = Background::kAwake;
    wakers_->background.Wake();
  }
}

void Reactor::NoteSent() {
  active_ = true;
  if (background_ == Background::kParked || owner_.AwaitsRoom()) WakeBackgroundIfNeeded();
}

void Reactor::RunBackground() {
  const Locked locked;
  auto next_tick = std::chrono::steady_clock::now() + kTick;
  int idle_ticks = 0;
  while (!closed_) {
    const bool idle = idle_ticks >= kTicksUntilIdle && !active_;
    bool has_news = false;
    if (NeedsBackground()) {
      Serve({.done = [this] { return !NeedsBackground(); }, .background = true}, idle ? 1s : kTick);
      has_news =
          std::chrono::steady_clock::now() >= next_tick && AwaitReadable(owner_.connection(), {});
    } else {
      has_news = Nap(!idle ? kTick : owner_.load().unfinished == 0 ? kForever : 1s);
      while (listener_ == nullptr && owner_.Pump()) {
      }
    }
    if (has_news && !closed_) owner_.OnConnectionNews();
    if (std::chrono::steady_clock::now() < next_tick) continue;
    next_tick = std::chrono::steady_clock::now() + kTick;
    if (active_ || idle_ticks == 0) owner_.OnTick();
    idle_ticks = std::exchange(active_, false) ? 0 : idle_ticks + 1;
    if (idle_ticks == kTicksUntilIdle) {
      owner_.OnIdle();
      active_ = false;
    }
  }
  const auto unused = [this] { return tasks_.empty() && listener_ == nullptr; };
  while (!unused()) Serve({.done = unused, .background = true}, kForever);
  wakers_.reset();
  owner_.OnStopped();
}

bool Reactor::Nap(std::chrono::milliseconds time) {
  background_ = time == kTick ? Background::kNapping : Background::kParked;
  pollfd watched[] = {{owner_.channel().in().socket(), POLLRDHUP},
                      {wakers_->background.fd(), POLLIN},
                      {owner_.connection(), POLLIN}};
  const auto& [other_side, waker, connection] = watched;
  {
    const Unlocked unlocked;
    poll(watched, std::size(watched), static_cast<int>(time.count()));
  }
  background_ = Background::kAwake;
  wakers_->background.Clear();
  hung_up_ = other_side.revents != 0;
  return connection.revents != 0;
}

}  // namespace clutch::client

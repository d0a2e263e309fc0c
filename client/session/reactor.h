// Lets threads wait on a channel. It knows nothing of what the messages mean.
//
// There is no receiving thread. Whichever thread waits also reads the replies, so an answer costs
// no second wake-up. A background thread does so only while something depends on it and no thread
// of the application is waiting.
#pragma once

#include <functional>

#include "client/process/lock.h"
#include "proto/base/spinner.h"
#include "proto/transport/channel.h"

namespace clutch::client {

// What depends on a channel's replies.
struct Load {
  size_t unfinished = 0;
  // They must be read even if the application is not waiting.
  bool urgent = false;
};

class Reactor {
 public:
  // The channel's user.
  class Owner {
   public:
    virtual Channel& channel() = 0;
    // Takes in the replies that have come, and returns whether anything happened.
    virtual bool Pump() = 0;
    virtual bool AwaitsRoom() const = 0;
    virtual Load load() const = 0;
    // A descriptor that the background thread watches, if it is not negative, and its handler.
    virtual int connection() const = 0;
    virtual void OnConnectionNews() MAY_UNLOCK = 0;
    // The other side has gone. Must end in Close().
    virtual void OnHangUp() MAY_UNLOCK = 0;
    // Twenty times a second while there is activity, and once after a second without.
    virtual void OnTick() = 0;
    virtual void OnIdle() = 0;
    // After Close(), once no thread uses the channel.
    virtual void OnStopped() = 0;

   protected:
    ~Owner() = default;
  };

  explicit Reactor(Owner& owner) : owner_(owner) {}

  // Refuses if there can be no background thread.
  void Start();
  // No reply will come any more.
  void Close();
  // In a forked child, where no wait can end.
  void Abandon();

  // Meanwhile it runs the tasks of `group`. `first` comes before the wait, and wakes no background
  // thread for what this one is about to do.
  void Wait(
      absl::FunctionRef<bool()> done, const void* group = nullptr,
      absl::FunctionRef<void()> first = [] {}) MAY_UNLOCK;
  // Has a thread that waits for `group` run the task, or else the background thread. A task may let
  // go of the lock.
  void Post(const void* group, std::function<void()> task) {
    tasks_.push_back({group, std::move(task)});
  }

  // After a change that may end a wait, or bring a waiter a task.
  void WakeWaiters();
  // After a change that may need the background thread.
  void WakeBackgroundIfNeeded();
  // The same, but cheaper, for a change that needs it only to wait for room.
  void NoteSent();

 private:
  struct Task {
    const void* group;
    std::function<void()> run;
  };

  // A thread that is in Serve().
  struct Waiter {
    void Wake() {
      woken = true;
      big_lock.RingAtUnlock(alarm);
    }

    absl::FunctionRef<bool()> done;
    const void* group = nullptr;
    bool background = false;
    bool woken = false;
    Alarm alarm;
  };

  struct Wakers {
    Waker listener;
    Waker background;
  };

  void Serve(Waiter waiter, std::chrono::microseconds timeout) MAY_UNLOCK;
  std::deque<Task>::iterator FindTask(const Waiter& waiter);
  bool RunTask(const Waiter& waiter) MAY_UNLOCK;
  void Sleep(Waiter& waiter) MAY_UNLOCK;
  void Listen(Waiter& waiter, Channel::Snapshot seen, std::chrono::microseconds timeout) MAY_UNLOCK;
  // Has another waiter take over the channel, if nobody listens to it.
  void HandOverListening();
  bool NeedsBackground() const;
  void RunBackground();
  // Returns whether the owner's connection has news.
  bool Nap(std::chrono::milliseconds time) MAY_UNLOCK;

  Owner& owner_;
  bool closed_ = false;
  bool abandoned_ = false;
  bool hung_up_ = false;
  std::optional<Wakers> wakers_;
  std::deque<Task> tasks_;

  // One waiting thread listens to the channel; the others wait for it.
  int waiters_ = 0;
  Waiter* listener_ = nullptr;
  bool listens_for_room_ = false;
  std::vector<Waiter*> sleepers_;
  std::atomic<bool> interrupted_ = false;
  Spinner spinner_;

  enum class Background { kAwake, kNapping, kParked } background_ = Background::kAwake;
  bool active_ = false;
};

}  // namespace clutch::client

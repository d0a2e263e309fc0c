// This process's job on one daemon: sends its requests, takes in the replies and waits.
//
// There is no receiving thread. Whichever thread waits also reads the replies, so an answer costs
// no second wake-up. A background thread does so only while something depends on it and no thread
// of the application is waiting. All calls need the big lock.
#pragma once

#include <condition_variable>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "client/connection.h"
#include "client/graph.h"
#include "proto/commands.pb.h"
#include "proto/spinner.h"

namespace clutch::client {

class Command;
class Context;
class Lane;
class Queue;

// Memory that is kept for reuse, and given back when the job has been idle for a while.
class Trimmable {
 public:
  virtual void Trim() = 0;

 protected:
  ~Trimmable() = default;
};

class Job {
 public:
  // A job lives as long as the process.
  static Job& Start(const Connection& connection, OpenedJob opened);
  static void AbandonAllInChild();
  static void LeaveAllAtExit();

  bool shares_memory() const { return shares_memory_; }
  bool memory_limited() const { return memory_limited_; }
  bool lost() const { return state_ != State::kOpen; }
  bool inherited() const { return state_ == State::kInherited; }
  // Refuses the call if the job is lost.
  void RequireAlive() const;

  // Send the request that uses it before letting go of the lock.
  uint64_t NewId(uint64_t count = 1) { return std::exchange(next_id_, next_id_ + count); }
  void Send(
      const wire::Request& request, size_t payload_bytes = 0,
      Channel::PayloadWriter write_payload = [](char*) {});
  void SendDescriptor(int fd);
  void SendRelease(uint64_t id);
  // Waits for the answer. Call() refuses with its error.
  wire::Answer TryCall(wire::Request& request);
  wire::Answer Call(wire::Request& request);
  // Returns once the worker has handled all earlier requests.
  void Ping();
  // The two halves of TryCall().
  uint64_t NewCall() { return next_call_++; }
  wire::Answer Await(uint64_t call);
  // If there is no room for the payload, wakes the command when there may be.
  bool HasRoomOrWake(size_t payload_bytes, Command& command);

  // Takes in the replies that have come.
  bool Pump();
  // Makes the graph's due calls, and wakes the threads that this concerns.
  void Settle();
  // Lets go of the lock while it waits. Meanwhile it does the chores of `queue`'s commands.
  void Wait(absl::FunctionRef<bool()> done, const Queue* queue = nullptr);
  // Runs the graph for a command that the caller is about to wait for.
  void AddAndWait(std::shared_ptr<Node> node, absl::FunctionRef<bool()> done, const Queue* queue);

  // Has some thread call the command's DoChore(), which may let go of the lock.
  void AddChore(Command& command);
  // While the sum is positive, replies are read even if the application is not waiting.
  void AddAttention(int change) { attention_ += change; }

  Graph graph;
  absl::flat_hash_map<uint64_t, Lane*> lanes;
  std::set<Context*> contexts;
  std::set<Trimmable*> trimmables;
  uint64_t bytes_written_in_place = 0;
  uint64_t bytes_read_in_place = 0;

 private:
  enum class State { kOpen, kLost, kInherited };

  // A thread that is in Serve().
  struct Waiter {
    void Wake() {
      woken = true;
      wake.notify_one();
    }

    absl::FunctionRef<bool()> done;
    // It does the chores of this queue, or of all if it is the background thread.
    const Queue* queue = nullptr;
    bool background = false;
    bool woken = false;
    std::condition_variable wake;
  };

  Job(const Connection& connection, OpenedJob opened);

  void Leave();
  void Handle(wire::Reply& reply);
  void Serve(Waiter waiter, std::chrono::microseconds timeout);
  std::deque<Command*>::iterator FindChore(const Waiter& waiter);
  bool DoChore(const Waiter& waiter);
  void Sleep(Waiter& waiter);
  void Listen(Waiter& waiter, Channel::Snapshot seen, std::chrono::microseconds timeout);
  bool AwaitsRoom() const { return channel_.backlog_bytes() != 0 || !need_room_.empty(); }
  // Wakes those that have something to do.
  void WakeWaiters();
  // Has another waiter take over the channel, if nobody listens to it.
  void HandOverListening();
  bool NeedsBackground() const;
  void WakeBackgroundIfNeeded();
  void RunBackground();
  void Nap(std::chrono::milliseconds time);
  void ReportState();
  // With an empty cause, asks the carrier.
  void Lose(std::string cause);

  const std::string name_;
  const bool shares_memory_;
  const bool memory_limited_;
  Channel channel_;
  const std::unique_ptr<Carrier> carrier_;
  State state_ = State::kOpen;
  uint64_t next_id_;

  wire::Reply reply_;
  uint64_t next_call_ = 1;
  absl::flat_hash_map<uint64_t, wire::Answer> answers_;
  std::deque<Command*> chores_;
  std::vector<std::shared_ptr<Node>> need_room_;
  int attention_ = 0;
  std::string reported_state_;

  // One waiting thread listens to the channel; the others wait for it.
  int waiters_ = 0;
  Waiter* listener_ = nullptr;
  bool listens_for_room_ = false;
  std::vector<Waiter*> sleepers_;
  std::atomic<bool> interrupted_ = false;
  Waker listener_waker_;
  Spinner spinner_;

  enum class Background { kAwake, kNapping, kParked } background_ = Background::kAwake;
  bool active_ = false;
  Waker background_waker_;
};

}  // namespace clutch::client

// Keeps commands from the driver while it is not the job's turn, its memory is away, or the driver
// has enough of them, and tells the daemon what the job wants.
//
// The job's other lanes and its calls go past such a command, since a kernel in the driver may be
// waiting for them. Each lane keeps its order, and so do the launches of each kernel, which carry
// only the arguments that changed.
#pragma once

#include <map>

#include "daemon/worker/execution/lane.h"

namespace clutch::worker {

class Pacer {
 public:
  using Submit =
      absl::FunctionRef<absl::Status(const wire::Request&, std::span<const char> payload)>;

  Pacer(const Objects& objects, DaemonLink& daemon) : objects_(objects), daemon_(daemon) {}

  // Keeps a copy of a request that must wait, and returns whether it must.
  bool Hold(const wire::Request& request, std::span<const char> payload);
  // Submits those that may go now, and returns whether there were any.
  absl::StatusOr<bool> Release(Submit submit);
  bool CanRelease() const;
  // Gives up all that it holds, in the order of their coming.
  std::vector<wire::SavedWorker::Unsubmitted> TakeAll();
  // The program is waiting for something behind the held commands, so they wait for the turn alone.
  void Hurry() { hurried_ = !empty(); }
  // After anything that may have changed the demand, and again while `lingering`.
  void Publish();

  bool empty() const { return lanes_.empty(); }
  bool full() const;
  // Those that a lane's next command is held for.
  uint64_t AwaitedDevices(bool for_computing) const;
  bool Holds(uint64_t kernel) const { return users_.contains(kernel); }
  // The job has no work left for a device, and the daemon has yet to hear of that.
  bool lingering() const { return idle_since_ns_ != 0; }

 private:
  struct Held {
    wire::Request request;
    std::string payload;
    // Among the held launches of its kernel.
    uint64_t place = 0;
    uint64_t sequence = 0;
  };
  // The held commands that name a kernel, or wait for a lane.
  struct Users {
    uint64_t held = 0;
    uint64_t submitted = 0;
    // The client releases these two kinds of object without waiting for such commands.
    std::optional<wire::Request> release;
  };

  bool MayGo(const wire::Command& command, uint64_t place) const;
  bool HasEnough(const Lane& lane, const wire::Command& command) const;

  const Objects& objects_;
  DaemonLink& daemon_;
  std::map<uint64_t, std::deque<Held>> lanes_;
  absl::flat_hash_map<uint64_t, Users> users_;
  uint64_t next_sequence_ = 0;
  size_t count_ = 0;
  size_t bytes_ = 0;
  bool hurried_ = false;

  uint64_t wanted_ = 0;
  // Those of them where it is not its turn, and the driver has none of its work.
  uint64_t stalled_ = 0;
  uint64_t idle_since_ns_ = 0;
  bool has_waited_ = false;
};

}  // namespace clutch::worker

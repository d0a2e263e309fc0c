// This process's end of a job: ids, calls and their answers. It knows no kind of command.
//
// A session that is lost stays so, and the next context gets a new one. The object lasts as long as
// the process, but lets go of its thread, descriptors and rings.
#pragma once

#include <set>

#include "absl/container/flat_hash_map.h"
#include "client/process/fork.h"
#include "client/session/attachments.h"
#include "client/session/reactor.h"
#include "proto/commands.pb.h"

namespace clutch::client {

// What opening a job gives.
struct OpenedJob {
  // For messages.
  std::string name;
  // The worker can map this process's shared memory. Otherwise clutch-link carries the rings.
  bool has_shared_memory = false;
  bool memory_limited = false;
  Channel channel;
  // To the daemon or clutch-link. The job ends with it, and it brings the cause of any other end.
  Fd connection;
  // With shared memory: asks the daemon to take the job's old connection, and gives a new one.
  std::function<absl::StatusOr<Fd>(Fd)> rejoin;
};

class Session final : public Attachments<Session>, Reactor::Owner, ForkObserver {
 public:
  // Sends the commands, and hears what becomes of them.
  class Listener {
   public:
    // False if the report makes no sense.
    virtual bool OnProgress(const wire::Progress& /*progress*/, std::span<const char> /*payload*/) {
      return false;
    }
    // After NotifyOfRoom().
    virtual void OnRoom() {}
    virtual void OnLost() {}
    // Comes after any number of those.
    virtual void OnPumped() {}
    virtual Load load() const { return {}; }
    virtual void Describe(wire::ClientState& /*state*/) const {}

   protected:
    ~Listener() = default;
  };

  // Hears of the session's life while it lives itself.
  class Observer {
   public:
    Observer(const Observer&) = delete;
    Observer& operator=(const Observer&) = delete;

    virtual void OnEnded(const std::string& /*line*/) {}
    // Twenty times a second while there is activity.
    virtual void OnTick() {}
    // Time to give back what is kept for reuse.
    virtual void OnIdle() {}
    // For those that the others give back to.
    virtual void AfterIdle() {}

   protected:
    explicit Observer(Session& session) : session_(session) { session.observers_.insert(this); }
    ~Observer() { session_.observers_.erase(this); }

   private:
    Session& session_;
  };

  static Session& Start(OpenedJob opened);
  // At exit: writes what kernels have printed, and ends the job.
  void Leave() MAY_UNLOCK;
  Load load() const override { return listener_->load(); }

  const std::string& name() const { return name_; }
  bool has_shared_memory() const { return has_shared_memory_; }
  bool memory_limited() const { return memory_limited_; }
  bool lost() const { return state_ != State::kOpen; }
  bool inherited() const { return state_ == State::kInherited; }
  // Refuses the call if the session is lost.
  void RequireAlive() const;
  Reactor& reactor() { return reactor_; }
  void SetListener(Listener& listener) { listener_ = &listener; }

  // Send the request that uses it before letting go of the lock.
  uint64_t NewId(uint64_t count = 1) { return std::exchange(next_id_, next_id_ + count); }
  // For a request that wants an answer, or as the key of descriptors.
  uint64_t NewNumber() { return next_number_++; }

  void Send(const wire::Command& command, uint64_t number, size_t payload_bytes,
            Channel::PayloadWriter write_payload);
  void Send(const wire::Call& call, uint64_t number = 0);
  void SendRelease(uint64_t id);
  // Null unless it has a bulk connection, and is not lost.
  const StagingArea* staging_area() const { return lost() ? nullptr : channel_->area(); }
  void SendParcel(size_t offset, size_t size) {
    if (!lost()) channel_->SendParcel(offset, size);
  }
  void SendDescriptor(uint64_t key, int fd) MAY_UNLOCK;
  // Waits for the answer. Call() refuses with its error.
  wire::Answer TryCall(const wire::Call& call) MAY_UNLOCK;
  wire::Answer Call(const wire::Call& call) MAY_UNLOCK;
  wire::Answer Await(uint64_t number) MAY_UNLOCK;
  // Returns once the worker has handled all earlier requests.
  void Ping() MAY_UNLOCK;

  bool HasRoom(size_t payload_bytes) { return lost() || channel_->HasRoom(payload_bytes); }
  void NotifyOfRoom();

  // Whether some of what kernels have printed is still on its way to standard output.
  bool has_unwritten_output() const { return unwritten_bytes_ != 0; }
  void AfterOutput(std::function<void()> then);

  bool Pump() override;

 private:
  enum class State { kOpen, kLost, kInherited };
  struct NoListener final : Listener {};

  explicit Session(OpenedJob opened);

  Channel& channel() override { return *channel_; }
  bool AwaitsRoom() const override {
    return !lost() && (channel_->backlog_bytes() != 0 || listener_awaits_room_);
  }
  int connection() const override { return rejoin_ ? connection_.get() : -1; }
  void OnConnectionNews() MAY_UNLOCK override;
  void OnHangUp() MAY_UNLOCK override;
  void OnTick() override;
  void OnIdle() override;
  void OnStopped() override;
  void AfterForkInChild() override;

  void Send(const wire::Request& request, size_t payload_bytes,
            Channel::PayloadWriter write_payload);
  // Takes in replies up to about that many bytes.
  bool Receive(size_t max_bytes);
  void Handle(wire::Reply& reply);
  void Print(std::string text);
  // An empty cause is not announced.
  void Lose(const std::string& cause);

  const std::string name_;
  const bool has_shared_memory_;
  const bool memory_limited_;
  std::optional<Channel> channel_;
  Fd connection_;
  std::function<absl::StatusOr<Fd>(Fd)> rejoin_;
  State state_ = State::kOpen;
  Reactor reactor_{*this};
  NoListener no_listener_;
  Listener* listener_ = &no_listener_;
  bool listener_awaits_room_ = false;
  std::set<Observer*> observers_;

  uint64_t next_id_;
  uint64_t next_number_ = 1;
  wire::Reply reply_;
  absl::flat_hash_map<uint64_t, wire::Answer> answers_;
  size_t unwritten_bytes_ = 0;
  std::string reported_state_;
};

}  // namespace clutch::client

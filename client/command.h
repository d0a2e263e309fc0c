// A command, which is also its cl_event.
#pragma once

#include "client/queue.h"

namespace clutch::client {

// The type of what clFinish waits for.
inline constexpr cl_command_type kFinish = 0;

class Command : public Object<Command, _cl_event, CL_INVALID_EVENT>, public Node {
 public:
  using Callback = void(CL_CALLBACK*)(cl_event, cl_int, void*);

  explicit Command(cl_command_type type) : type_(type) {}

  // Checks an application's list against the context.
  static WaitList CheckWaitList(const Context& context, cl_uint count, const cl_event* events);
  // Lists each queue's held commands, and what the first waits for.
  static void DescribeHeld(const Graph& graph, wire::ClientState& state);

  cl_command_type type() const { return type_; }
  // Null for a user event.
  Queue* queue() const { return queue_.get(); }
  Context& context() const { return *context_; }
  Job& job() const { return context_->job; }
  cl_int status() const;
  // Queued, submitted, started and ended; empty until known.
  std::span<const cl_ulong> times() const { return times_; }
  // Whether it is a write whose bytes are all out of the application's memory, and which the
  // application can see only through other commands.
  virtual bool is_hidden_write() const { return false; }
  // Whether the worker has some of it.
  bool has_pieces() const { return pieces_ != 0; }

  void Prepare(Queue& queue, bool has_event, bool blocking);
  // Its request carries this call number, if that is not zero.
  void AskForVerdict(uint64_t call) { call_ = call; }
  // Keeps the object alive until the command has finished.
  void Keep(std::shared_ptr<void> object) { kept_.push_back(std::move(object)); }
  // Comes before it is enqueued: it works on the memory, or on that many of a buffer's bytes.
  void Use(Memory& memory, size_t offset = 0, size_t size = SIZE_MAX);
  void Fail(cl_int error) { job().graph.Fail(*this, error); }
  void AddCallback(cl_int trigger, Callback function, void* data);
  // Profiling counts from the start of this earlier command.
  void TimeFrom(std::shared_ptr<Command> first) { timed_from_ = std::move(first); }

  // False if the payload is not what the piece expects.
  bool RetirePiece(Piece piece, const wire::Progress& progress, std::span<const char> payload);
  void RunChore();

  Order::Place place;

 protected:
  // Does what can be done now, without letting go of the lock. It is called when the command is
  // startable and has not failed, and again after each change, until it has called Submitted().
  virtual void Proceed() = 0;
  // May let go of the lock. It is called after each AskForChore().
  virtual void DoChore() {}
  virtual bool OnPieceEnded(Piece /*piece*/, std::span<const char> payload) {
    return payload.empty();
  }
  // The last step before the command counts as finished, whether it failed or not.
  virtual void Conclude() {}

  void SendPiece(
      wire::Request& request, Piece piece = {}, size_t payload_bytes = 0,
      Channel::PayloadWriter write_payload = [](char*) {});
  // Where there is nothing to send, gets what its event needs: the device's time, and prompt word
  // of the commands before it.
  void SendMarkerIfNeeded();
  // Nothing more will be sent. Unless `hold_dependents`, they are now sent behind it.
  void Submitted(bool hold_dependents = false);
  void AskForChore();
  // While this is positive the command does not end, even after a failure.
  void AddBusy(int change);

  bool timed() const { return timed_; }
  void Attach(Context& context) { context_ = context.Share(); }

 private:
  struct PendingCallback {
    cl_int trigger;
    Callback function;
    void* data;
  };

  // The application's own memory, which the command works on in place.
  struct HostUse {
    const Memory* root;
    std::span<char> bytes;
  };

  virtual std::string Name() const;
  // False if it must wait for earlier commands first.
  bool Start();
  // Fails the command if the step is refused.
  void Attempt(absl::FunctionRef<void()> step);
  void Advance() final;
  void OnFinish() final;
  void EndIfIdle();
  void FireCallbacks(cl_int status);

  const cl_command_type type_;
  std::shared_ptr<Context> context_;
  std::shared_ptr<Queue> queue_;
  absl::InlinedVector<std::shared_ptr<void>, 2> kept_;
  std::vector<HostUse> host_uses_;
  // Of memory that it uses, and that never got its contents.
  cl_int memory_error_ = CL_SUCCESS;
  std::vector<PendingCallback> callbacks_;
  std::vector<cl_ulong> times_;
  std::shared_ptr<Command> timed_from_;
  Lane* lane_ = nullptr;
  uint64_t call_ = 0;
  int pieces_ = 0;
  int busy_ = 0;
  bool has_event_ = false;
  bool watched_ = false;
  bool timed_ = false;
  bool started_ = false;
  bool submitted_ = false;
  bool chore_asked_ = false;
};

// Only keeps an order: markers and barriers.
class Marker : public Command {
 public:
  using Command::Command;

 private:
  void Proceed() override;
};

// One request, which the worker runs without the client's help.
class DeviceCommand : public Command {
 public:
  using Command::Command;

  wire::Request request;

 private:
  void Proceed() override;
};

// Runs a function in the application once all that it depends on has finished.
class HostCommand : public Command {
 public:
  HostCommand(cl_command_type type, std::function<void()> work)
      : Command(type), work_(std::move(work)) {}

 private:
  void Proceed() override;

  std::function<void()> work_;
  enum class Step { kNew, kTiming, kRunning, kRan } step_ = Step::kNew;
};

class UserEvent : public Command {
 public:
  static std::shared_ptr<UserEvent> Create(Context& context);
  UserEvent() : Command(CL_COMMAND_USER) {}

  void Set(cl_int status);

 private:
  void Proceed() override {}

  bool set_ = false;
};

}  // namespace clutch::client

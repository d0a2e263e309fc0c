// A command, which is also its cl_event. docs/architecture.md has its states.
#pragma once

#include "client/memory/memory.h"
#include "client/schedule/queue.h"

namespace clutch::client {

// The type of what clFinish waits for.
inline constexpr cl_command_type kFinish = 0;

class Command : public Object<Command, _cl_event, CL_INVALID_EVENT>, public Node {
 public:
  using Callback = void(CL_CALLBACK*)(cl_event, cl_int, void*);

  explicit Command(cl_command_type type) : type_(type) {}

  // Checks an application's list against the context.
  static WaitList CheckWaitList(const Context& context, cl_uint count, const cl_event* events);
  // Lists each queue's unsent commands, and what the first waits for.
  static void DescribeUnsent(const Graph& graph, wire::ClientState& state);

  cl_command_type type() const { return type_; }
  // Null for a user event.
  Queue* queue() const { return queue_.get(); }
  Context& context() const { return *context_; }
  Session& session() const { return context_->session; }
  Scheduler& scheduler() const { return *scheduler_; }
  cl_int status() const;
  // Queued, submitted, started and ended; empty until known.
  std::span<const cl_ulong> times() const { return times_; }
  // Whether it is a write whose bytes are all out of the application's memory, and which the
  // application can see only through other commands.
  virtual bool is_hidden_write() const { return false; }
  // Whether it gives a new object its contents. No other command can be using that.
  virtual bool brings_first_contents() const { return false; }
  // Whether it ends only when the application's own code has done its part.
  virtual bool needs_program() const { return false; }
  // Whether the worker has some of it.
  bool has_pending_requests() const { return pending_ != 0; }

  void Prepare(Queue& queue, bool has_event, bool blocking);
  // Its next request carries this number, if that is not zero.
  void AskForVerdict(uint64_t number) { number_ = number; }
  bool asks_for_verdict() const { return number_ != 0; }
  // Keeps the object alive until the command has finished.
  void Keep(std::shared_ptr<void> object) { kept_.push_back(std::move(object)); }
  // Comes before it is enqueued: it works on the memory, or on that many of a buffer's bytes.
  void Use(Memory& memory, size_t offset = 0, size_t size = SIZE_MAX);
  void Fail(cl_int error) { scheduler().graph.Fail(*this, error); }
  void AddCallback(cl_int trigger, Callback function, void* data) MAY_UNLOCK;
  // Profiling counts from the start of this earlier command.
  void TimeFrom(std::shared_ptr<Command> first) { timed_from_ = std::move(first); }

  // False if the payload is not what the request expects.
  bool RetireRequest(PendingRequest pending, const wire::Progress& progress,
                     std::span<const char> payload);

  Order::Place place;

 protected:
  // Does what can be done now, without letting go of the lock. It is called when the command is
  // startable and has not failed, and again after each change, until it has called Submitted().
  virtual void Proceed() = 0;
  // For work that takes long. It is called after each AskForTask().
  virtual void DoTask() MAY_UNLOCK {}
  virtual bool OnRequestEnded(PendingRequest /*pending*/, const wire::Progress& /*progress*/,
                              std::span<const char> payload) {
    return payload.empty();
  }
  // Whether it may have printed.
  virtual bool prints() const { return false; }
  // The last step before the command counts as finished, whether it failed or not.
  virtual void Conclude() {}

  void SendRequest(
      wire::Command& request, PendingRequest pending = {}, size_t payload_bytes = 0,
      Channel::PayloadWriter write_payload = [](char*) {});
  // Where there is nothing to send, gets what its event needs: the device's time, and prompt word
  // of the commands before it.
  void SendMarkerIfNeeded();
  // Nothing more will be sent. Unless `delay_dependents`, they are now sent behind it.
  void Submitted(bool delay_dependents = false);
  void AskForTask();
  // While this is positive the command does not end, even after a failure.
  void AddBusy(int change);
  // From another thread: one less, which may destroy the command.
  void EndBusy();

  bool timed() const { return timed_; }
  void Attach(Context& context, Scheduler& scheduler) {
    context_ = context.Share();
    scheduler_ = &scheduler;
  }

 private:
  struct PendingCallback {
    cl_int trigger;
    Callback function;
    void* data;
  };

  // The application's own memory, which the command works on in place.
  struct HostUse {
    Backing* backing;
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
  void CompleteTimes();
  void FireCallbacks(cl_int status);

  const cl_command_type type_;
  std::shared_ptr<Context> context_;
  Scheduler* scheduler_ = nullptr;
  std::shared_ptr<Queue> queue_;
  absl::InlinedVector<std::shared_ptr<void>, 2> kept_;
  std::vector<HostUse> host_uses_;
  // Of memory that it uses, and that never got its contents.
  cl_int memory_error_ = CL_SUCCESS;
  std::vector<PendingCallback> callbacks_;
  std::vector<cl_ulong> times_;
  // If it is timed: when it was enqueued, and how long after that it was sent.
  std::chrono::steady_clock::time_point enqueued_at_;
  std::chrono::nanoseconds unsent_for_{};
  std::shared_ptr<Command> timed_from_;
  Lane* lane_ = nullptr;
  uint64_t number_ = 0;
  int pending_ = 0;
  int busy_ = 0;
  bool has_event_ = false;
  bool watched_ = false;
  bool timed_ = false;
  bool started_ = false;
  bool submitted_ = false;
  bool task_asked_ = false;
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

  wire::Command request;

 private:
  void Proceed() override;
};

// Runs a function in the application once all that it depends on has finished.
class HostCommand : public Command {
 public:
  HostCommand(cl_command_type type, std::function<void()> work)
      : Command(type), work_(std::move(work)) {}

  bool needs_program() const override { return true; }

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
  bool needs_program() const override { return !set_; }

 private:
  void Proceed() override {}

  bool set_ = false;
};

}  // namespace clutch::client

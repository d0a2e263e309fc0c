#pragma once

#include "client/box.h"
#include "client/context.h"

namespace clutch::client {

// One request of a command that the worker has not reported yet.
struct Piece {
  Command* command = nullptr;
  Block staging;
  Chunk chunk;
};

// One of the worker's in-order queues.
class Lane : public ContextMember {
 public:
  using ContextMember::ContextMember;
  ~Lane();

  size_t depth() const { return pieces_.size(); }
  uint64_t last_serial() const { return completed_ + pieces_.size(); }
  bool Reached(uint64_t serial) const { return serial <= completed_; }

  void Push(Piece piece) { pieces_.push_back(std::move(piece)); }
  // False if the report makes no sense.
  bool Retire(const wire::Progress& progress, std::span<const char> payload);
  void FailAll(cl_int error);

 private:
  uint64_t completed_ = 0;
  std::deque<Piece> pieces_;
};

class Queue : public Object<Queue, _cl_command_queue, CL_INVALID_COMMAND_QUEUE> {
 public:
  // With `confirmed`, waits to hear that the driver has made it. Otherwise its commands fail if
  // not.
  Queue(Context& context, Device& device, cl_command_queue_properties flags,
        std::vector<cl_queue_properties> properties = {}, bool confirmed = false);

  bool in_order() const { return !(flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE); }
  bool profiling() const { return flags & CL_QUEUE_PROFILING_ENABLE; }

  // Adds the command behind `waits` and whatever the queue's order demands. If `blocking`, waits
  // for it, and refuses if it failed. `event`, if not null, receives it.
  void Enqueue(const std::shared_ptr<Command>& command, const WaitList& waits, bool blocking,
               cl_event* event);
  // Also waits to hear whether the driver takes the command, and refuses with its error if not.
  // False if the command is held back, so that there is no verdict yet.
  bool EnqueueForVerdict(const std::shared_ptr<Command>& command, const WaitList& waits,
                         cl_event* event);
  void Finish();

  // An out-of-order queue spreads independent commands over several lanes.
  Lane& ChooseLane(std::span<const Position> after);
  // The number by which `clutch inspect` knows the queue.
  uint64_t id() const { return lanes_.front()->id; }

  const std::shared_ptr<Context> context;
  const std::shared_ptr<Device> device;
  const cl_command_queue_properties flags;
  const std::vector<cl_queue_properties> properties;
  Order::OfQueue order;
  Failures::OfQueue failures;

 private:
  Lane& AddLane(bool confirmed);
  void Admit(Command& command, const WaitList& waits, bool has_event, bool blocking);

  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace clutch::client

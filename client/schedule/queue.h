#pragma once

#include "client/process/callbacks.h"
#include "client/schedule/failures.h"
#include "client/schedule/lane.h"
#include "client/schedule/order.h"

namespace clutch::client {

class Queue : public Object<Queue, _cl_command_queue, CL_INVALID_COMMAND_QUEUE> {
 public:
  // Waits to hear that the driver has made it.
  static std::shared_ptr<Queue> Create(Context& context, Device& device,
                                       cl_command_queue_properties flags,
                                       std::vector<cl_queue_properties> properties) MAY_UNLOCK;
  // This one is made at its first command, which fails if the driver refuses.
  Queue(Context& context, Device& device, cl_command_queue_properties flags,
        std::vector<cl_queue_properties> properties = {});

  cl_command_queue_properties flags() const { return flags_; }
  // A change waits until the queue is empty.
  void SetFlags(cl_command_queue_properties flags) MAY_UNLOCK;
  bool in_order() const { return !(flags_ & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE); }
  bool profiling() const { return flags_ & CL_QUEUE_PROFILING_ENABLE; }

  // Adds the command behind `waits` and whatever the queue's order demands. If `blocking`, waits
  // for it, and refuses if it failed. `event`, if not null, receives it.
  void Enqueue(const std::shared_ptr<Command>& command, const WaitList& waits, bool blocking,
               cl_event* event) MAY_UNLOCK;
  // Also waits to hear whether the driver takes the command, and refuses with its error if not.
  // False if there is no verdict, since the command may be waiting for the program itself.
  bool EnqueueForVerdict(const std::shared_ptr<Command>& command, const WaitList& waits,
                         cl_event* event) MAY_UNLOCK;
  void Finish() MAY_UNLOCK;

  // An out-of-order queue spreads independent commands over several lanes.
  Lane& ChooseLane(std::span<const Position> after);
  // The number by which `clutch inspect` knows the queue.
  uint64_t id() const { return lanes_.empty() ? 0 : lanes_.front()->id; }

  const std::shared_ptr<Context> context;
  const std::shared_ptr<Device> device;
  const std::vector<cl_queue_properties> properties;
  // The session's and the context's, at hand.
  Scheduler& scheduler;
  Heap& heap;
  Order& context_order;
  Failures& context_failures;
  Order::OfQueue order;
  Failures::OfQueue failures;
  // Of its commands' callbacks, the latest that was posted.
  CallbackNumber last_callback = 0;
  // Of the latest command that has one.
  cl_ulong last_queued_time = 0;

 private:
  wire::Call AddLane();
  void Admit(Command& command, const WaitList& waits, bool has_event, bool blocking);

  cl_command_queue_properties flags_;
  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace clutch::client

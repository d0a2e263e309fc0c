#include "client/schedule/queue.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "client/schedule/command.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxLanes = 4;
// A program that enqueues faster than the device runs waits here, as it does in a driver.
constexpr size_t kMaxLaneDepth = 4096;

}  // namespace

std::shared_ptr<Queue> Queue::Create(Context& context, Device& device,
                                     cl_command_queue_properties flags,
                                     std::vector<cl_queue_properties> properties) {
  auto queue = std::make_shared<Queue>(context, device, flags, std::move(properties));
  context.Call(queue->AddLane());
  return queue;
}

Queue::Queue(Context& context, Device& device, cl_command_queue_properties flags,
             std::vector<cl_queue_properties> properties)
    : context(context.Share()),
      device(device.Share()),
      properties(std::move(properties)),
      scheduler(Scheduler::Of(context.session)),
      heap(Heap::Of(context)),
      context_order(context.Attached<Order>()),
      context_failures(context.Attached<Failures>()),
      flags_(flags) {}

void Queue::SetFlags(cl_command_queue_properties flags) {
  if (flags == flags_) return;
  while (!order.empty()) Finish();
  flags_ = flags;
  lanes_.clear();
}

wire::Call Queue::AddLane() {
  const uint64_t sibling = id();
  return lanes_.emplace_back(std::make_unique<Lane>(*context))
      ->Create(*device, profiling(), sibling);
}

Lane& Queue::ChooseLane(std::span<const Position> after) {
  if (in_order()) return *lanes_.front();
  // Best is a lane whose last command it must wait for anyway, or an idle one.
  for (const auto& lane : lanes_) {
    const auto position = std::ranges::find(after, lane->id, &Position::lane);
    if (position != after.end() && position->serial == lane->last_serial()) return *lane;
  }
  Lane& shortest = **std::ranges::min_element(lanes_, {}, &Lane::depth);
  if (shortest.depth() == 0 || lanes_.size() == kMaxLanes) return shortest;
  context->session.Send(AddLane());
  return *lanes_.back();
}

void Queue::Admit(Command& command, const WaitList& waits, bool has_event, bool blocking) {
  context->session.RequireAlive();
  if (lanes_.empty()) context->session.Send(AddLane());
  command.Prepare(*this, has_event, blocking);
  context_order.Admit(command, waits);
  context_failures.Admit(command);
}

void Queue::Enqueue(const std::shared_ptr<Command>& command, const WaitList& waits, bool blocking,
                    cl_event* event) {
  Session& session = context->session;
  if (blocking && command->type() != kFinish) session.Pump();
  Admit(*command, waits, event != nullptr, blocking);
  if (!blocking) {
    scheduler.graph.Add(command);
    scheduler.Settle();
    const auto depth = [this] { return lanes_.empty() ? 0 : lanes_.front()->depth(); };
    if (depth() > kMaxLaneDepth)
      session.reactor().Wait([&] { return depth() <= kMaxLaneDepth / 2; }, this);
    if (event != nullptr) *event = command->Retain();
    return;
  }

  const auto may_return = [&] {
    return command->finished() || (event == nullptr && context_order.MayReturnEarly(*command));
  };
  scheduler.AddAndWait(command, may_return, this);
  if (!command->finished()) return context_order.NoteEarlyReturn(*command);
  context_failures.Tell(*command);
  if (command->cancelled() && command->type() == kFinish) return;
  Require(!command->cancelled() && std::ranges::none_of(waits, &Command::error),
          CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  Require(command->error() == CL_SUCCESS, command->error());
  if (event != nullptr) *event = command->Retain();
}

bool Queue::EnqueueForVerdict(const std::shared_ptr<Command>& command, const WaitList& waits,
                              cl_event* event) {
  Session& session = context->session;
  Admit(*command, waits, event != nullptr, false);
  const uint64_t number = session.NewNumber();
  command->AskForVerdict(number);
  scheduler.graph.Add(command);
  scheduler.Settle();
  const auto has_left = [&] { return !command->asks_for_verdict() || command->error() != 0; };
  const auto needs_program = [](const auto& node) {
    return static_cast<const Command&>(*node).needs_program();
  };
  if (!has_left() && std::ranges::none_of(scheduler.graph.unfinished(), needs_program))
    session.reactor().Wait(has_left, this);
  const bool sent = !command->asks_for_verdict();
  command->AskForVerdict(0);
  if (sent) {
    const cl_int error = session.Await(number).error();
    Require(error == CL_SUCCESS, error);
  }
  if (event != nullptr) *event = command->Retain();
  return sent;
}

void Queue::Finish() {
  // Also if it failed.
  const absl::Cleanup callbacks = [this]() MAY_UNLOCK { AwaitCallbacks(last_callback); };
  Enqueue(std::make_shared<Marker>(kFinish), {}, true, nullptr);
}

}  // namespace clutch::client

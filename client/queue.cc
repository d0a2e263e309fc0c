#include "client/queue.h"

#include <algorithm>

#include "client/command.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxLanes = 4;
// A program that enqueues faster than the device runs waits here, as it does in a driver.
constexpr size_t kMaxLaneDepth = 4096;

}  // namespace

Lane::Lane(Context& context, const Device& device, bool profiling) : ContextMember(context) {
  wire::Request request;
  wire::CreateLane& create = Introduce(request.mutable_create_lane());
  create.set_device(device.id);
  create.set_profiling(profiling);
  job.Send(request);
  job.lanes[id] = this;
}

Lane::~Lane() { job.lanes.erase(id); }

bool Lane::Retire(const wire::Progress& progress, std::span<const char> payload) {
  if (progress.serial() <= completed_ || progress.serial() > last_serial() || progress.error() > 0)
    return false;
  bool sound = true;
  while (completed_ < progress.serial()) {
    Piece piece = std::move(pieces_.front());
    pieces_.pop_front();
    Command& command = *piece.command;
    sound &= ++completed_ == progress.serial()
                 ? command.RetirePiece(std::move(piece), progress, payload)
                 : command.RetirePiece(std::move(piece), wire::Progress::default_instance(), {});
  }
  return sound;
}

void Lane::FailAll(cl_int error) {
  wire::Progress failure;
  failure.set_error(error);
  while (!pieces_.empty()) {
    failure.set_serial(completed_ + 1);
    Retire(failure, {});
  }
}

Queue::Queue(Context& context, Device& device, cl_command_queue_properties flags,
             std::vector<cl_queue_properties> properties)
    : context(context.Share()),
      device(device.Share()),
      flags(flags),
      properties(std::move(properties)) {
  lanes_.push_back(std::make_unique<Lane>(context, device, profiling()));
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
  return *lanes_.emplace_back(std::make_unique<Lane>(*context, *device, profiling()));
}

void Queue::Order(Command& command, const WaitList& waits) {
  for (Command* dependency : waits) Graph::Depend(command, *dependency);
  if (context->early_write != nullptr) Graph::Depend(command, *context->early_write);
  if (gate_ != nullptr) Graph::Depend(command, *gate_);
  if (in_order() || command.type() == CL_COMMAND_BARRIER) gate_ = &command;
  if (in_order()) return;
  if (waits.empty() &&
      (command.type() == CL_COMMAND_BARRIER || command.type() == CL_COMMAND_MARKER)) {
    for (Command* earlier : frontier_) Graph::Depend(command, *earlier);
    frontier_.clear();
  }
  frontier_.insert(&command);
}

void Queue::OnFinished(const Command& command) {
  if (gate_ == &command) gate_ = nullptr;
  if (context->early_write == &command) context->early_write = nullptr;
  if (!in_order()) frontier_.erase(&command);
}

void Queue::Enqueue(const std::shared_ptr<Command>& command, const WaitList& waits, bool blocking,
                    cl_event* event) {
  Job& job = context->job;
  job.RequireAlive();
  if (blocking) job.Pump();
  command->Prepare(*this, event != nullptr, blocking);
  Order(*command, waits);
  if (!blocking) {
    job.graph.Add(command);
    job.Settle();
    const Lane& lane = *lanes_.front();
    if (lane.depth() > kMaxLaneDepth)
      job.Wait([&] { return lane.depth() <= kMaxLaneDepth / 2; }, this);
    if (event != nullptr) *event = command->Retain();
    return;
  }

  // A write that waits for nothing but such writes may return once its bytes are out of the
  // application's memory. No program can tell, since all later commands go behind it.
  const Command* const previous = context->early_write;
  const bool may_return_early = event == nullptr && in_order() &&
                                command->unfinished_dependencies() == (previous != nullptr ? 1 : 0);
  const auto returns_early = [&] {
    return may_return_early && command->has_captured_source() && command->error() == 0 &&
           (context->early_write == nullptr || context->early_write == previous);
  };
  job.AddAndWait(
      command, [&] { return command->finished() || returns_early(); }, this);
  if (!command->finished()) context->early_write = command.get();
  if (std::ranges::any_of(waits, [](const Command* awaited) { return awaited->error() != 0; })) {
    failure_ = CL_SUCCESS;
    Refuse(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  }
  ReportFailure();
  Require(command->error() == 0,
          job.lost() ? CL_OUT_OF_RESOURCES : CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  if (event != nullptr) *event = command->Retain();
}

bool Queue::EnqueueForVerdict(const std::shared_ptr<Command>& command, const WaitList& waits,
                              cl_event* event) {
  Job& job = context->job;
  job.RequireAlive();
  command->Prepare(*this, event != nullptr, false);
  Order(*command, waits);
  job.graph.Add(command);
  const uint64_t call = command->startable() && command->error() == 0 ? job.NewCall() : 0;
  command->AskForVerdict(call);
  job.Settle();
  if (call != 0) {
    const cl_int error = job.Await(call).error();
    Require(error == CL_SUCCESS, error);
  }
  if (event != nullptr) *event = command->Retain();
  return call != 0;
}

void Queue::Finish() {
  Job& job = context->job;
  if (!frontier_.empty()) Enqueue(std::make_shared<Marker>(CL_COMMAND_MARKER), {}, false, nullptr);
  if (Command* last = in_order() ? gate_ : frontier_.empty() ? nullptr : *frontier_.begin()) {
    const std::shared_ptr<Command> awaited = last->Share();
    job.Wait([&] { return awaited->finished(); }, this);
  }
  job.RequireAlive();
  ReportFailure();
}

void Queue::ReportFailure() {
  if (const cl_int error = std::exchange(failure_, CL_SUCCESS)) Refuse(error);
}

}  // namespace clutch::client

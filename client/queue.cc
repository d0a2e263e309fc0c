#include "client/queue.h"

#include <algorithm>

#include "client/command.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxLanes = 4;
// A program that enqueues faster than the device runs waits here, as it does in a driver.
constexpr size_t kMaxLaneDepth = 4096;

}  // namespace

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
             std::vector<cl_queue_properties> properties, bool confirmed)
    : context(context.Share()),
      device(device.Share()),
      flags(flags),
      properties(std::move(properties)) {
  AddLane(confirmed);
}

Lane& Queue::AddLane(bool confirmed) {
  Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>(*context));
  wire::Request request;
  wire::CreateLane& create = lane.Introduce(request.mutable_create_lane());
  create.set_device(device->id);
  create.set_profiling(profiling());
  if (lanes_.size() > 1) create.set_sibling(id());
  lane.job.lanes[lane.id] = &lane;
  if (confirmed) {
    context->Call(request);
  } else {
    lane.job.Send(request);
  }
  return lane;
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
  return AddLane(false);
}

void Queue::Admit(Command& command, const WaitList& waits, bool has_event, bool blocking) {
  context->job.RequireAlive();
  command.Prepare(*this, has_event, blocking);
  context->order.Admit(command, waits);
  context->failures.Admit(command);
}

void Queue::Enqueue(const std::shared_ptr<Command>& command, const WaitList& waits, bool blocking,
                    cl_event* event) {
  Job& job = context->job;
  if (blocking && command->type() != kFinish) job.Pump();
  Admit(*command, waits, event != nullptr, blocking);
  if (!blocking) {
    job.graph.Add(command);
    job.Settle();
    const Lane& lane = *lanes_.front();
    if (lane.depth() > kMaxLaneDepth)
      job.Wait([&] { return lane.depth() <= kMaxLaneDepth / 2; }, this);
    if (event != nullptr) *event = command->Retain();
    return;
  }

  const auto may_return = [&] {
    return command->finished() || (event == nullptr && context->order.MayReturnEarly(*command));
  };
  job.AddAndWait(command, may_return, this);
  if (!command->finished()) return context->order.NoteEarlyReturn(*command);
  context->failures.Tell(*command);
  if (command->cancelled() && command->type() == kFinish) return;
  Require(!command->cancelled() && std::ranges::none_of(waits, &Command::error),
          CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  Require(command->error() == CL_SUCCESS, command->error());
  if (event != nullptr) *event = command->Retain();
}

bool Queue::EnqueueForVerdict(const std::shared_ptr<Command>& command, const WaitList& waits,
                              cl_event* event) {
  Job& job = context->job;
  Admit(*command, waits, event != nullptr, false);
  const uint64_t call = job.NewCall();
  command->AskForVerdict(call);
  job.graph.Add(command);
  job.Settle();
  command->AskForVerdict(0);
  const bool sent = command->has_pieces();
  if (sent) {
    const cl_int error = job.Await(call).error();
    Require(error == CL_SUCCESS, error);
  }
  if (event != nullptr) *event = command->Retain();
  return sent;
}

void Queue::Finish() { Enqueue(std::make_shared<Marker>(kFinish), {}, true, nullptr); }

}  // namespace clutch::client

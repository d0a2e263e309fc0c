#include "client/command.h"

#include <algorithm>

#include "client/memory.h"

namespace clutch::client {

WaitList Command::CheckWaitList(const Context& context, cl_uint count, const cl_event* events) {
  Require((count == 0) == (events == nullptr), CL_INVALID_EVENT_WAIT_LIST);
  WaitList waits;
  for (cl_event event : std::span(events, count)) {
    waits.push_back(From(event, CL_INVALID_EVENT_WAIT_LIST).Share());
    Require(&waits.back()->context() == &context, CL_INVALID_CONTEXT);
  }
  return waits;
}

std::string Command::Name() const {
  switch (type_) {
    case CL_COMMAND_USER:
      return "a user event that the program has not set";
    case CL_COMMAND_NATIVE_KERNEL:
      return "a native kernel";
    case CL_COMMAND_MARKER:
      return "a marker";
    case CL_COMMAND_BARRIER:
      return "a barrier";
    default:
      return "a memory command";
  }
}

void Command::DescribeHeld(const Graph& graph, wire::ClientState& state) {
  constexpr size_t kMaxQueues = 100;
  absl::flat_hash_map<const Queue*, wire::ClientState::Queue*> by_queue;
  absl::flat_hash_map<const Node*, wire::ClientState::Queue*> by_first;
  for (const auto& node : graph.unfinished()) {
    const auto& command = static_cast<const Command&>(*node);
    if (command.handed_over() || !command.queue_ || command.type_ == kFinish) continue;
    if (!by_queue.contains(command.queue()) && by_queue.size() == kMaxQueues) continue;
    auto*& entry = by_queue[command.queue()];
    if (entry == nullptr) {
      by_first[&command] = entry = state.add_queues();
      entry->set_id(command.queue_->id());
      entry->set_first_command(command.Name());
      entry->set_waits_for("the program, which is working on it");
    }
    entry->set_commands(entry->commands() + 1);
  }
  for (const auto& node : graph.unfinished()) {
    for (const Node* dependent : Graph::DependentsOf(*node)) {
      const auto entry = by_first.find(dependent);
      if (entry == by_first.end() || (node->handed_over() && !dependent->startable())) continue;
      const auto& cause = static_cast<const Command&>(*node);
      entry->second->set_waits_for(
          cause.queue_ ? absl::StrCat(cause.Name(), " on queue ", cause.queue_->id())
                       : cause.Name());
    }
  }
}

cl_int Command::status() const {
  if (finished()) return error();
  if (!queue_) return CL_SUBMITTED;
  if (!startable()) return CL_QUEUED;
  return unfinished_dependencies() == 0 ? CL_RUNNING : CL_SUBMITTED;
}

void Command::Prepare(Queue& queue, bool has_event, bool blocking) {
  queue_ = queue.Share();
  context_ = queue.context;
  has_event_ = has_event && !blocking;
  watched_ = has_event || blocking || !queue.in_order();
  timed_ = has_event && queue.profiling();
  if (memory_error_ != CL_SUCCESS) Fail(memory_error_);
}

void Command::Use(Memory& memory, size_t offset, size_t size) {
  const Memory& root = memory.root();
  Keep(memory.Share());
  if (root.creation_error != CL_SUCCESS) memory_error_ = root.creation_error;
  if (root.mirror() == nullptr) return;
  const std::span<char> rest = root.mirror()->host().subspan(memory.offset_in_root() + offset);
  host_uses_.push_back({&root, rest.first(std::min({size, memory.size - offset, rest.size()}))});
}

bool Command::Start() {
  if (started_) return true;
  for (const auto& [root, bytes] : host_uses_) {
    // What a kernel does through another object reaches the application's memory when it finishes.
    if (root->aliased() ? !context().order.MayCopy(*this, bytes)
                        : !context().order.MayUse(*this, bytes)) {
      return false;
    }
  }
  for (const auto& [root, bytes] : host_uses_) root->mirror()->ToDevice(bytes);
  return started_ = true;
}

void Command::Attempt(absl::FunctionRef<void()> step) {
  try {
    step();
  } catch (const Refusal& refusal) {
    Fail(refusal.code);
  } catch (const std::exception&) {
    Fail(CL_OUT_OF_HOST_MEMORY);
  }
}

void Command::Advance() {
  if (!submitted_ && error() == 0 && startable() && Start()) Attempt([this] { Proceed(); });
  if (!callbacks_.empty() && error() == 0) FireCallbacks(status());
  EndIfIdle();
}

void Command::EndIfIdle() {
  if ((submitted_ || error() != 0) && pieces_ == 0 && busy_ == 0) job().graph.MarkDone(*this);
}

void Command::SendPiece(wire::Request& request, Piece piece, size_t payload_bytes,
                        Channel::PayloadWriter write_payload) {
  if (job().lost()) return Fail(CL_OUT_OF_RESOURCES);
  if (lane_ == nullptr) {
    lane_ = &queue_->ChooseLane(positions_);
    for (const Position position : positions_) {
      if (position.lane == lane_->id) continue;
      const auto other = job().lanes.find(position.lane);
      if (other == job().lanes.end() || other->second->Reached(position.serial)) continue;
      wire::Position& after = *request.add_after();
      after.set_lane(position.lane);
      after.set_serial(position.serial);
    }
  }
  request.set_lane(lane_->id);
  request.set_follows_previous(std::ranges::any_of(positions_, [this](Position position) {
    return position.lane == lane_->id && position.serial == lane_->last_serial();
  }));
  request.set_watched(watched_ || request.has_transfer());
  request.set_timed(timed_);
  request.set_call(call_);
  job().Send(request, payload_bytes, write_payload);
  piece.command = this;
  lane_->Push(std::move(piece));
  positions_ = {{lane_->id, lane_->last_serial()}};
  ++pieces_;
}

void Command::SendMarkerIfNeeded() {
  if (!timed_ && !(has_event_ && unfinished_dependencies() != 0 && !positions_.empty())) return;
  wire::Request request;
  request.mutable_marker();
  SendPiece(request);
}

void Command::Submitted(bool hold_dependents) {
  submitted_ = true;
  for (const HostUse& use : host_uses_) hold_dependents |= use.root->aliased();
  if (!hold_dependents && error() == 0) job().graph.HandOver(*this);
}

bool Command::RetirePiece(Piece piece, const wire::Progress& progress,
                          std::span<const char> payload) {
  --pieces_;
  bool sound = true;
  if (progress.error() != CL_SUCCESS) {
    Fail(progress.error());
  } else {
    if (progress.times_size() == 4) {
      if (times_.empty()) times_.assign(progress.times().begin(), progress.times().end());
      times_.back() = progress.times(3);
    }
    sound = OnPieceEnded(std::move(piece), payload);
  }
  if (!sound) Fail(CL_OUT_OF_RESOURCES);
  job().graph.Wake(*this);
  return sound;
}

void Command::AskForChore() {
  if (std::exchange(chore_asked_, true)) return;
  ++busy_;
  job().AddChore(*this);
}

void Command::RunChore() {
  Attempt([this] { DoChore(); });
  chore_asked_ = false;
  AddBusy(-1);
}

void Command::AddBusy(int change) {
  busy_ += change;
  job().graph.Wake(*this);
}

void Command::OnFinish() {
  // A job that is lost may be leaving at exit, when the application has freed its memory.
  if (started_ && !job().lost()) {
    for (const auto& [root, bytes] : host_uses_) root->mirror()->ToHost(bytes);
  }
  host_uses_.clear();
  Conclude();
  if (timed_from_ && !times_.empty() && !timed_from_->times_.empty()) {
    std::copy_n(timed_from_->times_.begin(), 3, times_.begin());
  }
  timed_from_.reset();
  kept_.clear();
  if (queue_) {
    context().order.Retire(*this);
    context().failures.Retire(*this);
  }
  FireCallbacks(error());
}

void Command::AddCallback(cl_int trigger, Callback function, void* data) {
  PrepareForCallbacks();
  callbacks_.push_back({trigger, function, data});
  job().AddAttention(1);
  if (status() > trigger) return job().Settle();
  const InlineCallbacks at_once;
  FireCallbacks(status());
}

void Command::FireCallbacks(cl_int status) {
  if (callbacks_.empty()) return;
  std::ranges::stable_sort(callbacks_, std::greater(), &PendingCallback::trigger);
  const auto later = std::ranges::find_if(
      callbacks_, [&](const auto& pending) { return pending.trigger < status; });
  for (const PendingCallback pending : std::span(callbacks_.begin(), later)) {
    job().AddAttention(-1);
    PostCallback([self = Share(), pending, status] {
      pending.function(self->handle(), status < 0 ? status : pending.trigger, pending.data);
    });
  }
  callbacks_.erase(callbacks_.begin(), later);
}

void Marker::Proceed() {
  SendMarkerIfNeeded();
  Submitted();
}

void DeviceCommand::Proceed() {
  SendPiece(request);
  Submitted();
}

void HostCommand::Proceed() {
  if (unfinished_dependencies() != 0) return;
  if (step_ == Step::kNew) {
    step_ = Step::kTiming;
    SendMarkerIfNeeded();
  }
  if (step_ == Step::kTiming && !has_pieces()) {
    step_ = Step::kRunning;
    PostNativeKernel([this] {
      work_();
      const std::lock_guard lock(BigLock());
      work_ = nullptr;
      step_ = Step::kRan;
      AddBusy(-1);
      job().Settle();
    });
    AddBusy(1);
  }
  if (step_ == Step::kRan) {
    SendMarkerIfNeeded();
    Submitted();
  }
}

std::shared_ptr<UserEvent> UserEvent::Create(Context& context) {
  context.job.RequireAlive();
  auto event = std::make_shared<UserEvent>();
  event->Attach(context);
  context.job.graph.Add(event);
  context.job.Settle();
  return event;
}

void UserEvent::Set(cl_int status) {
  Require(!set_, CL_INVALID_OPERATION);
  job().RequireAlive();
  set_ = true;
  if (status < 0) job().graph.Fail(*this, status, true);
  Submitted(true);
  job().graph.Wake(*this);
  job().Settle();
}

}  // namespace clutch::client

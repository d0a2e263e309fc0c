#include "client/schedule/command.h"

#include <algorithm>

#include "client/process/threads.h"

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

void Command::DescribeUnsent(const Graph& graph, wire::ClientState& state) {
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
  scheduler_ = &queue.scheduler;
  has_event_ = has_event && !blocking;
  watched_ = has_event || blocking || !queue.in_order();
  timed_ = has_event && queue.profiling();
  if (timed_) enqueued_at_ = std::chrono::steady_clock::now();
  if (memory_error_ != CL_SUCCESS) Fail(memory_error_);
}

void Command::Use(Memory& memory, size_t offset, size_t size) {
  const Memory& root = memory.root();
  Keep(memory.Share());
  if (root.creation_error != CL_SUCCESS) memory_error_ = root.creation_error;
  const Mirror* mirror = root.backing->mirror();
  if (mirror == nullptr || size == 0) return;
  const std::span<char> rest = mirror->host().subspan(memory.offset_in_root() + offset);
  host_uses_.push_back(
      {root.backing.get(), rest.first(std::min({size, memory.size - offset, rest.size()}))});
}

bool Command::Start() {
  if (started_) return true;
  for (const auto& [backing, bytes] : host_uses_) {
    // What a kernel does through another object reaches the application's memory when it finishes.
    if (backing->aliased() ? !queue_->context_order.MayCopy(*this, bytes)
                           : !queue_->context_order.MayUse(*this, bytes)) {
      return false;
    }
  }
  for (const auto& [backing, bytes] : host_uses_) backing->mirror()->BeforeCommand(bytes);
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
  if ((submitted_ || error() != 0) && pending_ == 0 && busy_ == 0)
    scheduler().graph.MarkDone(*this);
}

void Command::SendRequest(wire::Command& request, PendingRequest pending, size_t payload_bytes,
                          Channel::PayloadWriter write_payload) {
  if (session().lost()) return Fail(CL_OUT_OF_RESOURCES);
  if (lane_ == nullptr) {
    if (timed_) unsent_for_ = std::chrono::steady_clock::now() - enqueued_at_;
    lane_ = &queue_->ChooseLane(positions_);
    for (const Position position : positions_) {
      if (position.lane == lane_->id) continue;
      const auto other = scheduler().lanes.find(position.lane);
      if (other == scheduler().lanes.end() || other->second->Reached(position.serial)) continue;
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
  session().Send(request, std::exchange(number_, 0), payload_bytes, write_payload);
  pending.command = this;
  lane_->Push(std::move(pending));
  positions_ = {{lane_->id, lane_->last_serial()}};
  ++pending_;
}

void Command::SendMarkerIfNeeded() {
  if (!timed_ && !(has_event_ && unfinished_dependencies() != 0 && !positions_.empty())) return;
  wire::Command request;
  request.mutable_marker();
  SendRequest(request);
}

void Command::Submitted(bool delay_dependents) {
  submitted_ = true;
  for (const HostUse& use : host_uses_) delay_dependents |= use.backing->aliased();
  if (!delay_dependents && error() == 0) scheduler().graph.HandOver(*this);
}

bool Command::RetireRequest(PendingRequest pending, const wire::Progress& progress,
                            std::span<const char> payload) {
  --pending_;
  bool sound = true;
  if (progress.error() != CL_SUCCESS) {
    Fail(progress.error());
  } else {
    if (progress.times_size() == 4) {
      if (times_.empty()) times_.assign(progress.times().begin(), progress.times().end());
      times_.back() = progress.times(3);
    }
    sound = OnRequestEnded(std::move(pending), progress, payload);
  }
  if (!sound) Fail(CL_OUT_OF_RESOURCES);
  if (session().has_unwritten_output() && prints()) {
    AddBusy(1);
    session().AfterOutput([this] { EndBusy(); });
  }
  scheduler().graph.Wake(*this);
  return sound;
}

void Command::AskForTask() {
  if (std::exchange(task_asked_, true)) return;
  ++busy_;
  session().reactor().Post(queue(), [this]() MAY_UNLOCK {
    Attempt([this]() MAY_UNLOCK { DoTask(); });
    task_asked_ = false;
    Graph& graph = scheduler_->graph;
    AddBusy(-1);
    graph.Run();
  });
}

void Command::EndBusy() {
  AddBusy(-1);
  scheduler_->Settle();
}

void Command::AddBusy(int change) {
  busy_ += change;
  scheduler().graph.Wake(*this);
}

void Command::CompleteTimes() {
  cl_ulong& queued = times_[0];
  if (timed_from_ && !timed_from_->times_.empty()) {
    std::copy_n(timed_from_->times_.begin(), 3, times_.begin());
    return;
  }
  // The driver's QUEUED is when the worker got it.
  const cl_ulong drivers = queued;
  queued -= std::min<cl_ulong>(queued, unsent_for_.count());
  if (!queue_->in_order()) return;
  queue_->last_queued_time = queued = std::min(drivers, std::max(queued, queue_->last_queued_time));
}

void Command::OnFinish() {
  // A job that is lost may be leaving at exit, when the application has freed its memory.
  if (started_ && !session().lost()) {
    for (const auto& [backing, bytes] : host_uses_) backing->mirror()->AfterCommand(bytes);
  }
  host_uses_.clear();
  Conclude();
  if (!times_.empty()) CompleteTimes();
  timed_from_.reset();
  kept_.clear();
  if (queue_) {
    queue_->context_order.Retire(*this);
    queue_->context_failures.Retire(*this);
  }
  FireCallbacks(error());
}

void Command::AddCallback(cl_int trigger, Callback function, void* data) {
  PrepareForCallbacks();
  callbacks_.push_back({trigger, function, data});
  scheduler().AddWatchers(1);
  if (status() > trigger) return scheduler().Settle();
  const InlineCallbacks at_once;
  FireCallbacks(status());
}

void Command::FireCallbacks(cl_int status) {
  if (callbacks_.empty()) return;
  std::ranges::stable_sort(callbacks_, std::greater(), &PendingCallback::trigger);
  const auto later = std::ranges::find_if(
      callbacks_, [&](const auto& pending) { return pending.trigger < status; });
  for (const PendingCallback pending : std::span(callbacks_.begin(), later)) {
    scheduler().AddWatchers(-1);
    const CallbackNumber number = PostCallback(
        [self = Share(), pending, status] {
          pending.function(self->handle(), status < 0 ? status : pending.trigger, pending.data);
        },
        reinterpret_cast<const void*>(pending.function));
    if (queue_ && number != 0) queue_->last_callback = number;
  }
  callbacks_.erase(callbacks_.begin(), later);
}

void Marker::Proceed() {
  SendMarkerIfNeeded();
  Submitted();
}

void DeviceCommand::Proceed() {
  SendRequest(request);
  Submitted();
}

void HostCommand::Proceed() {
  if (unfinished_dependencies() != 0) return;
  if (step_ == Step::kNew) {
    step_ = Step::kTiming;
    SendMarkerIfNeeded();
  }
  if (step_ == Step::kTiming && !has_pending_requests()) {
    step_ = Step::kRunning;
    static constinit TaskThread native_thread("clutch-native");
    native_thread.Post(std::exchange(work_, nullptr), [this] {
      step_ = Step::kRan;
      EndBusy();
    });
    AddBusy(1);
  }
  if (step_ == Step::kRan) {
    SendMarkerIfNeeded();
    Submitted();
  }
}

std::shared_ptr<UserEvent> UserEvent::Create(Context& context) {
  context.session.RequireAlive();
  auto event = std::make_shared<UserEvent>();
  Scheduler& scheduler = Scheduler::Of(context.session);
  event->Attach(context, scheduler);
  scheduler.graph.Add(event);
  scheduler.Settle();
  return event;
}

void UserEvent::Set(cl_int status) {
  Require(!set_, CL_INVALID_OPERATION);
  session().RequireAlive();
  set_ = true;
  if (status < 0) scheduler().graph.Fail(*this, status, true);
  Submitted(true);
  scheduler().graph.Wake(*this);
  scheduler().Settle();
}

}  // namespace clutch::client

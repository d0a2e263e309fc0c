#include "daemon/worker/execution/lanes.h"

#include <algorithm>
#include <bit>

namespace clutch::worker {
namespace {

constexpr uint64_t kBriefNs = 100'000;
constexpr size_t kMaxSharers = 64;
constexpr uint64_t kWakeAfterNs = 500'000;
constexpr uint64_t kLongestFlushFailureNs = 2'000'000'000;

// Never destroyed, since the driver may call back late.
const Waker& DriverWaker() {
  static const Waker* const waker = new Waker;
  return *waker;
}

void NoteFailure(Lane& lane, const Command& command) {
  Lane::FailedRun& run = lane.failed;
  if (command.serial <= run.last) return;
  run = {run.last != 0 && command.serial == run.last + 1 ? run.first : command.serial,
         command.serial, *gpu::ClCode(command.failure)};
}

// With no cause, so that the program hears of the first failure alone.
void InheritFailure(const Lane& lane, uint64_t serial, Submission& submission) {
  if (lane.failed.error != CL_SUCCESS && serial >= lane.failed.first && serial <= lane.failed.last)
    submission.inherited.Update(gpu::ClError(lane.failed.error, ""));
}

// Gives the commands that await an event to share that of a marker.
void Seal(Lane& lane) {
  if (std::exchange(lane.sharers, 0) == 0) return;
  Command& last = lane.running.back();
  last.shares_next_event = false;
  Submission marker = {lane.queue->api(), lane.queue->get(), *lane.context, lane.device->handle,
                       last};
  if (!marker.EnqueueMarker().ok())
    last.failure = gpu::Check(marker.api.clFinish(marker.queue), "clFinish");
  lane.unflushed = true;
}

// The command whose event shows that the one with this serial has ended. Null if it has.
const Command* EventFor(Lane& lane, uint64_t serial) {
  if (serial <= lane.completed()) return nullptr;
  if (serial + lane.sharers > lane.submitted) Seal(lane);
  auto command = lane.running.begin() + static_cast<ptrdiff_t>(serial - lane.completed() - 1);
  while (command->shares_next_event) ++command;
  while (!command->event && command != lane.running.begin()) --command;
  return command->event ? &*command : nullptr;
}

// The command's state, as OpenCL numbers them. A failure is also entered in it.
cl_int Examine(const Lane& lane, Command& command) {
  if (!command.event) return CL_COMPLETE;
  const absl::StatusOr<cl_int> known = gpu::StatusOf(command.event);
  // After a fault, NVIDIA's driver fails the query itself. Only a finish then shows that a driver
  // has let go of the command's memory.
  if (!known.ok()) lane.queue->api().clFinish(lane.queue->get());
  const cl_int status = known.ok() ? *known : *gpu::ClCode(known.status());
  if (status >= CL_COMPLETE) return status;
  command.failure.Update(
      gpu::ClError(status, absl::StrCat("the driver ended a command with error ", status)));
  return CL_COMPLETE;
}

}  // namespace

Lanes::Lanes(const Objects& objects, Channel& channel, Accounts& accounts, StatusPage& status)
    : objects_(objects),
      channel_(channel),
      accounts_(accounts),
      reporter_(channel),
      meter_(status),
      slow_calls_(busy_, status) {}

Lanes::~Lanes() {
  Flush().IgnoreError();
  for (const auto& lane : busy_) {
    if (lane->queue) lane->queue->api().clFinish(lane->queue->get());
  }
}

absl::Status Lanes::CollectWaits(const wire::Command& request, const Lane& lane,
                                 Submission& submission) {
  if (request.follows_previous()) InheritFailure(lane, lane.submitted, submission);
  for (const wire::Position& position : request.after()) {
    ASSIGN_OR_RETURN(const auto other, objects_.Get<Lane>(position.lane()));
    if (position.serial() > other->submitted || other->context != lane.context) {
      return absl::InvalidArgumentError("a command waits for one that its context does not have");
    }
    InheritFailure(*other, position.serial(), submission);
    if (const Command* awaited = EventFor(*other, position.serial())) {
      submission.waits.push_back(awaited->event.get());
      submission.command.after_lane = other->id;
      submission.command.after_serial = awaited->serial;
    }
  }
  return absl::OkStatus();
}

bool Lanes::MayShareEvent(const wire::Command& request, const Lane& lane,
                          const CommandStats& stats) const {
  return lane.context->quirks.failures_are_sticky && request.has_launch() && !request.watched() &&
         request.after().empty() && stats.typical_ns <= kBriefNs && lane.sharers < kMaxSharers &&
         channel_.more_received() && !accounts_.tracing() && !meter_.has_timeout();
}

// The lane's later commands rely on the waits of one that the driver did not get.
void Lanes::KeepWaits(Submission& submission) {
  if (submission.waits.empty() || submission.queue == nullptr) return;
  submission.inherited = absl::OkStatus();
  if (submission.EnqueueMarker().ok()) return;
  Flush().IgnoreError();
  submission.command.failure.Update(
      gpu::Check(submission.api.clWaitForEvents(submission.waits.size(), submission.waits.data()),
                 "clWaitForEvents"));
}

absl::Status Lanes::Submit(const wire::Command& request, bool answered, CommandStats& stats,
                           Handler handler) {
  const auto found = objects_.Get<Lane>(request.lane());
  // Without a lane there is no serial to report a failure under.
  if (!found.ok()) return absl::InvalidArgumentError(found.status().message());
  Lane& lane = **found;
  Command command = {.serial = lane.submitted + 1,
                     .sequence = next_sequence_++,
                     .stats = &stats,
                     .expected_ns = Computes(request) ? stats.typical_ns : 0,
                     .shares_next_event = MayShareEvent(request, lane, stats),
                     .watched = request.watched(),
                     .timed = request.timed()};
  Submission submission = {lane.context->handle.api(),
                           lane.queue ? lane.queue->get() : nullptr,
                           *lane.context,
                           lane.device->handle,
                           command,
                           {},
                           lane.refusal};
  if (const absl::Status collected = CollectWaits(request, lane, submission); !collected.ok())
    return absl::InvalidArgumentError(collected.message());

  const bool was_idle = lane.running.empty();
  if (was_idle) lane.first_since_ns = lane.own_since_ns = NowNs();
  absl::Status verdict = CallDriver([&] { return handler(submission); });
  if (!verdict.ok()) {
    if (!gpu::ClCode(verdict)) return verdict;
    if (!answered || !submission.inherited.ok()) std::swap(command.failure, verdict);
    command.shares_next_event = false;
    KeepWaits(submission);
    if (!command.failure.ok()) NoteFailure(lane, command);
  }

  if (!command.event && !command.shares_next_event) Seal(lane);
  lane.sharers = command.shares_next_event ? lane.sharers + 1 : 0;

  if (lane.reported == lane.submitted) {
    lane.reported_at_ns = lane.first_since_ns;
    busy_.push_back(*found);
  }
  ++lane.submitted;
  ++running_;
  lane.unflushed |= static_cast<bool>(command.event);
  const bool starts_computing = lane.expected_ns == 0 && command.expected_ns != 0;
  lane.expected_ns += command.expected_ns;
  meter_.NoteSubmitted(lane.running.emplace_back(std::move(command)));
  if (was_idle) {
    lane.blocked = Waits(lane.running.front());
    lane.started = !lane.context->quirks.reports_running;
    // The driver may have taken long to accept it.
    if (meter_.has_timeout()) lane.own_since_ns = NowNs();
  }
  if (was_idle || starts_computing) meter_.Publish(busy_);
  return verdict;
}

absl::Status Lanes::Flush() {
  absl::Status flushed;
  bool any = false;
  for (const auto& lane : busy_) {
    Seal(*lane);
    if (!lane->unflushed || lane->running.empty()) continue;
    const cl_int code = lane->queue->api().clFlush(lane->queue->get());
    lane->unflushed = code != CL_SUCCESS;
    flushed.Update(gpu::Check(code, "clFlush"));
    any = true;
  }
  if (any) meter_.Publish(busy_);
  if (flushed.ok()) {
    flush_fails_since_ns_ = 0;
    return flushed;
  }
  // Meanwhile the commands may end with errors of their own, or a later flush may work.
  if (flush_fails_since_ns_ == 0) flush_fails_since_ns_ = NowNs();
  return NowNs() - flush_fails_since_ns_ > kLongestFlushFailureNs ? flushed : absl::OkStatus();
}

std::chrono::nanoseconds Lanes::DistanceToAnEnd() const {
  const uint64_t now = NowNs();
  uint64_t nearest = INT64_MAX;
  for (const auto& lane : busy_) {
    if (lane->running.empty() || lane->blocked) continue;
    const uint64_t end = lane->first_since_ns + lane->running.front().stats->typical_ns;
    nearest = std::min(nearest, std::max(end, now) - std::min(end, now));
  }
  return std::chrono::nanoseconds(nearest);
}

bool Lanes::Waits(const Command& command) const {
  if (command.after_lane == 0) return false;
  const auto other = std::ranges::find(busy_, command.after_lane, &Lane::id);
  return other != busy_.end() && (*other)->completed() < command.after_serial;
}

bool Lanes::Poll(bool report_all) {
  bool moved = false;
  for (const auto& lane : busy_) moved |= PollLane(*lane);
  const bool reported = reporter_.Report(busy_, report_all);
  if (reported)
    std::erase_if(busy_, [](const auto& lane) { return lane->reported == lane->submitted; });
  if (moved) {
    for (const auto& lane : busy_) {
      const bool blocked = !lane->running.empty() && Waits(lane->running.front());
      if (std::exchange(lane->blocked, blocked) && !blocked)
        lane->first_since_ns = lane->own_since_ns = NowNs();
    }
  }
  meter_.NotePolled();
  if (moved || meter_.has_timeout()) meter_.Publish(busy_);
  return moved || reported;
}

bool Lanes::PollLane(Lane& lane) {
  // A queue is in order, so the ended commands come first. They share the time since the last
  // look in proportion to their usual durations.
  absl::InlinedVector<uint64_t, 64> weights;
  double total_weight = 0;
  cl_int next_status = CL_COMPLETE;
  auto first = lane.running.begin();
  for (auto last = first; last != lane.running.end(); ++last) {
    if (last->shares_next_event) continue;
    if ((next_status = Examine(lane, *last)) > CL_COMPLETE) break;
    // Any of those that share an event may be the one that failed.
    if (first != last && !last->failure.ok()) {
      const absl::Status follower = gpu::ClError(*gpu::ClCode(last->failure), "");
      first->failure = last->failure;
      std::for_each(first + 1, last + 1, [&](Command& other) { other.failure = follower; });
    }
    for (; first <= last; ++first) {
      for (const auto& clearing : first->clearings)
        first->failure.Update(clearing->Ended().status());
      total_weight += static_cast<double>(weights.emplace_back(first->stats->typical_ns));
    }
  }
  const bool started = !lane.context->quirks.reports_running || next_status <= CL_RUNNING;
  if (!std::exchange(lane.started, started) && started) lane.own_since_ns = NowNs();
  if (weights.empty()) return false;

  uint64_t start = std::exchange(lane.first_since_ns, lane.own_since_ns = NowNs());
  Meter::NoteEnded(lane, lane.running.front().sequence, busy_);
  const double scale = static_cast<double>(lane.first_since_ns - start) / total_weight;
  for (const uint64_t weight : weights) {
    Command command = std::move(lane.running.front());
    lane.running.pop_front();
    lane.expected_ns -= command.expected_ns;
    const auto duration = static_cast<uint64_t>(static_cast<double>(weight) * scale);
    accounts_.Record(*command.stats, lane.id, std::exchange(start, start + duration), duration);
    if (!command.failure.ok()) NoteFailure(lane, command);
    reporter_.Add(lane, std::move(command));
  }
  running_ -= weights.size();
  return true;
}

int Lanes::ArmWaker() {
  for (const auto& lane : busy_) {
    // Waking for each of many brief commands would cost more than they do.
    Command* next = nullptr;
    uint64_t ns = 0;
    for (Command& command : lane->running) {
      if ((ns += command.stats->typical_ns) > kWakeAfterNs && next != nullptr) break;
      if (command.event) next = &command;
    }
    if (next == nullptr || std::exchange(next->will_wake, true)) continue;
    next->event.api().clSetEventCallback(
        next->event.get(), CL_COMPLETE, [](cl_event, cl_int, void*) { DriverWaker().Wake(); },
        nullptr);
  }
  return DriverWaker().fd();
}

void Lanes::ClearWaker() { DriverWaker().Clear(); }

void Lanes::Save(wire::SavedWorker& saved) const {
  objects_.ForEach<Lane>([&](uint64_t id, const Lane& lane) {
    wire::SavedWorker::Lane& own = *saved.add_lanes();
    own.set_id(id);
    own.set_submitted(lane.submitted);
    own.set_first_failed(lane.failed.first);
    own.set_last_failed(lane.failed.last);
    own.set_error(lane.failed.error);
  });
  saved.set_launches(meter_.launches());
  reporter_.Save(saved);
}

absl::Status Lanes::Restore(const wire::SavedWorker& saved) {
  for (const wire::SavedWorker::Lane& own : saved.lanes()) {
    ASSIGN_OR_RETURN(const auto lane, objects_.Get<Lane>(own.id()));
    RETURN_IF_ERROR(lane->refusal);
    lane->reported = lane->submitted = own.submitted();
    lane->failed = {own.first_failed(), own.last_failed(), own.error()};
  }
  meter_.set_launches(saved.launches());
  reporter_.Restore(saved);
  return absl::OkStatus();
}

void Lanes::Describe(wire::JobDetail& detail) const {
  constexpr int kMaxListed = 100;
  objects_.ForEach<Lane>([&](uint64_t id, const Lane& lane) {
    if (detail.queues_size() >= kMaxListed) return;
    wire::JobDetail::Queue& queue = *detail.add_queues();
    queue.set_id(id);
    queue.set_device(std::bit_width(lane.device->bit));
    queue.set_depth(lane.running.size());
    if (lane.running.empty()) return;
    const Command& next = lane.running.front();
    // Those that share an event are the brief ones.
    const auto shown = std::ranges::find(lane.running, false, &Command::shares_next_event);
    const std::string& name = (shown != lane.running.end() ? *shown : next).stats->name;
    if (lane.blocked) {
      queue.set_blocked(name);
      queue.set_waits_for(absl::StrCat("a command on queue ", next.after_lane));
    } else {
      queue.set_running(name);
      queue.set_running_seconds(static_cast<double>(NowNs() - lane.first_since_ns) / 1e9);
    }
  });
  std::ranges::sort(*detail.mutable_queues(), {}, &wire::JobDetail::Queue::id);
}

}  // namespace clutch::worker

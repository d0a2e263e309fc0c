#include "daemon/worker/lanes.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "proto/protocol.h"

namespace clutch::worker {
namespace {

constexpr uint64_t kBriefNs = 100'000;
constexpr uint64_t kWakeAfterNs = 500'000;
constexpr uint64_t kMaxSegmentCommands = 64;
constexpr uint64_t kMaxUnreported = 1024;
constexpr auto kRelaxed = std::memory_order_relaxed;

cl_int StatusOf(const gpu::Event& event) {
  cl_int status = CL_COMPLETE;
  if (!event) return status;
  const cl_int code = event.api().clGetEventInfo(event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS,
                                                 sizeof status, &status, nullptr);
  return code == CL_SUCCESS ? status : code;
}

// Never destroyed, since the driver may call back late.
const Waker& DriverWaker() {
  static const Waker* const waker = new Waker;
  return *waker;
}

void Seal(Lane& lane, Segment segment) {
  segment.last_serial = lane.sealed = lane.submitted;
  lane.segments.push_back(std::move(segment));
}

void SealWithMarker(Lane& lane, Segment segment = {}) {
  const Submission marker = {lane.queue.api(), lane.queue.get(),   *lane.context, 0,
                             nullptr,          segment.event.out()};
  segment.failure.Update(marker.EnqueueMarker());
  // With no event to watch, only this shows that the driver has let go of the lane's memory.
  if (!segment.event) lane.queue.api().clFinish(lane.queue.get());
  lane.unflushed = true;
  Seal(lane, std::move(segment));
}

}  // namespace

absl::Status Submission::EnqueueMarker() const {
  if (context.version >= 120) return Enqueue("clEnqueueMarker", api.clEnqueueMarkerWithWaitList);
  if (wait_count != 0) {
    RETURN_IF_ERROR(
        gpu::Check(api.clEnqueueWaitForEvents(queue, wait_count, waits), "clEnqueueWaitForEvents"));
  }
  if (event == nullptr) return absl::OkStatus();
  return gpu::Check(api.clEnqueueMarker(queue, event), "clEnqueueMarker");
}

Lanes::Lanes(const Objects& objects, Channel& channel, Accounts& accounts, StatusPage& status)
    : objects_(objects), channel_(channel), accounts_(accounts), status_(status) {}

Lanes::~Lanes() {
  for (const auto& lane : busy_) lane->queue.api().clFinish(lane->queue.get());
}

absl::Status Lanes::CollectWaits(const wire::Request& request, Lane& lane,
                                 absl::InlinedVector<cl_event, 4>& waits, Segment& segment) {
  for (const wire::Position& position : request.after()) {
    const auto found = std::ranges::find(busy_, position.lane(), &Lane::id);
    if (found == busy_.end() || position.serial() <= (*found)->completed) continue;
    Lane& other = **found;
    if (position.serial() > other.submitted || other.context != lane.context) {
      return absl::InvalidArgumentError("a command waits for one that its context does not have");
    }
    if (position.serial() > other.sealed) SealWithMarker(other);
    const Segment& awaited =
        *std::ranges::lower_bound(other.segments, position.serial(), {}, &Segment::last_serial);
    if (awaited.event) waits.push_back(awaited.event.get());
    segment.after_lane = other.id;
    segment.after_serial = position.serial();
  }
  gpu::Event& clearing = lane.context->clearing;
  if (clearing && StatusOf(clearing) == CL_COMPLETE) clearing = {};
  if (clearing) waits.push_back(clearing.get());
  return absl::OkStatus();
}

absl::Status Lanes::Submit(const wire::Request& request, Tally& tally, Handler handler) {
  const auto found = objects_.Get<Lane>(request.lane());
  // Without a lane there is no serial to report a failure under.
  if (!found.ok()) return absl::InvalidArgumentError(found.status().message());
  Lane& lane = **found;
  Segment segment = {.watched = request.watched(), .timed = request.timed()};
  absl::InlinedVector<cl_event, 4> waits;
  RETURN_IF_ERROR(CollectWaits(request, lane, waits, segment));

  const bool own_event = segment.watched || segment.timed || request.has_transfer() ||
                         !waits.empty() || !channel_.more_received() ||
                         tally.typical_ns > kBriefNs ||
                         lane.submitted - lane.sealed >= kMaxSegmentCommands ||
                         accounts_.tracing() || status_.time_each_kernel.load(kRelaxed);
  Submission submission = {lane.queue.api(),
                           lane.queue.get(),
                           *lane.context,
                           static_cast<cl_uint>(waits.size()),
                           waits.empty() ? nullptr : waits.data(),
                           own_event ? segment.event.out() : nullptr};
  const bool was_idle = lane.tallies.empty();
  if (was_idle) lane.running_since_ns = NowNs();
  segment.failure = handler(submission);
  if (!segment.failure.ok() && !gpu::ClCode(segment.failure)) return segment.failure;

  ++lane.submitted;
  ++outstanding_;
  launches_ += tally.is_kernel;
  lane.tallies.push_back(&tally);
  lane.unflushed = true;
  segment.region = std::move(submission.region);
  absl::Status verdict;
  if (!segment.failure.ok()) {
    if (request.call() != 0) std::swap(verdict, segment.failure);
    SealWithMarker(lane, std::move(segment));
  } else if (own_event) {
    segment.download = submission.download;
    if (request.transfer().has_held()) {
      const wire::Digest& held = request.transfer().held();
      segment.held_by_client = {held.seed(), held.low(), held.high()};
    }
    Seal(lane, std::move(segment));
  }
  if (was_idle) {
    lane.blocked = !lane.segments.empty() && Waits(lane.segments.front());
    busy_.push_back(*found);
    PublishStatus();
  }
  return verdict;
}

void Lanes::Flush() {
  for (const auto& lane : busy_) {
    if (lane->sealed != lane->submitted) SealWithMarker(*lane);
    if (std::exchange(lane->unflushed, false)) lane->queue.api().clFlush(lane->queue.get());
  }
  status_.queue_depth.store(outstanding_, kRelaxed);
  status_.launches.store(launches_, kRelaxed);
}

bool Lanes::BacklogExceeds(uint64_t ns) const {
  uint64_t total = 0;
  for (const auto& lane : busy_) {
    total += lane->tallies.size() * lane->tallies.back()->typical_ns;
  }
  return total > ns;
}

bool Lanes::Waits(const Segment& segment) const {
  if (segment.after_lane == 0) return false;
  const auto other = std::ranges::find(busy_, segment.after_lane, &Lane::id);
  return other != busy_.end() && (*other)->completed < segment.after_serial;
}

bool Lanes::Poll(bool report_all) {
  needs_room_ = false;
  if (report_all && !busy_.empty()) RelayOutput();
  bool moved = false;
  for (const auto& lane : busy_) moved |= PollLane(*lane, report_all);
  if (!moved) return false;
  std::erase_if(busy_, [](const auto& lane) { return lane->tallies.empty(); });
  for (const auto& lane : busy_) {
    const bool blocked = !lane->segments.empty() && Waits(lane->segments.front());
    if (std::exchange(lane->blocked, blocked) && !blocked) lane->running_since_ns = NowNs();
  }
  PublishStatus();
  return true;
}

bool Lanes::PollLane(Lane& lane, bool report_all) {
  // A queue is in order, so the ended segments come first.
  uint64_t reached = lane.completed;
  size_t ended = 0;
  for (Segment& segment : lane.segments) {
    if (segment.status > CL_COMPLETE) segment.status = StatusOf(segment.event);
    if (segment.status > CL_COMPLETE) break;
    ++ended;
  }
  if (ended != 0 && !RelayOutput()) return false;

  for (; ended != 0; --ended, lane.segments.pop_front()) {
    Segment& segment = lane.segments.front();
    if (const auto held = std::exchange(segment.held_by_client, std::nullopt)) {
      if (Digest::Of(segment.download, held->seed) == *held) segment.download = {};
    }
    if (!channel_.HasRoom(segment.download.size())) {
      needs_room_ = true;
      break;
    }
    if (segment.status < 0) {
      segment.failure.Update(gpu::ClError(
          segment.status, absl::StrCat("the driver ended a command with error ", segment.status)));
      // Any command of the segment may be the one that failed.
      for (uint64_t serial = reached + 1; serial < segment.last_serial; ++serial) {
        Report(lane, serial, segment);
      }
    }
    reached = segment.last_serial;
    report_all |= segment.watched;
    if (!segment.failure.ok() || segment.timed || !segment.download.empty()) {
      Report(lane, reached, segment);
    }
  }
  const uint64_t count = reached - lane.completed;
  if (reached != lane.reported &&
      (report_all || reached == lane.submitted || reached - lane.reported >= kMaxUnreported)) {
    Report(lane, reached, {});
  }
  if (count != 0) Account(lane, count);
  return count != 0;
}

void Lanes::Report(Lane& lane, uint64_t serial, const Segment& last) {
  wire::Reply reply;
  wire::Progress& progress = *reply.mutable_progress();
  progress.set_lane(lane.id);
  progress.set_serial(lane.reported = serial);
  std::span<const char> payload = last.download;
  if (!last.failure.ok()) {
    progress.set_error(gpu::ClCode(last.failure).value_or(CL_OUT_OF_RESOURCES));
    progress.set_cause(Message(last.failure));
    payload = {};
  } else if (last.timed) {
    for (cl_uint name = CL_PROFILING_COMMAND_QUEUED; name <= CL_PROFILING_COMMAND_END; ++name) {
      progress.add_times(gpu::QueryValue<cl_ulong>(last.event.api().clGetEventProfilingInfo,
                                                   last.event.get(), name));
    }
  }
  channel_.Send(reply, payload.size(),
                [&](char* to) { std::memcpy(to, payload.data(), payload.size()); });
}

// Commands that were seen to end together share the time in proportion to their usual durations.
void Lanes::Account(Lane& lane, uint64_t count) {
  const uint64_t now = NowNs();
  uint64_t start = std::exchange(lane.running_since_ns, now);
  const auto end = lane.tallies.begin() + static_cast<ptrdiff_t>(count);
  absl::InlinedVector<uint64_t, kMaxSegmentCommands> weights;
  double total_weight = 0;
  for (auto tally = lane.tallies.begin(); tally != end; ++tally) {
    total_weight += static_cast<double>(weights.emplace_back((*tally)->typical_ns));
  }
  const double scale = static_cast<double>(now - start) / total_weight;
  for (size_t i = 0; i < count; ++i) {
    const auto duration = static_cast<uint64_t>(static_cast<double>(weights[i]) * scale);
    accounts_.Record(*lane.tallies[i], lane.id, start, duration);
    start += duration;
  }
  lane.tallies.erase(lane.tallies.begin(), end);
  lane.completed += count;
  outstanding_ -= count;
}

// The worker's standard output is a file in memory, which holds what kernels have printed.
bool Lanes::RelayOutput() {
  std::fflush(stdout);
  const off_t end = lseek(STDOUT_FILENO, 0, SEEK_CUR);
  while (output_relayed_ < end) {
    std::string text(std::min<size_t>(end - output_relayed_, kMaxPayloadBytes), '\0');
    if (!channel_.HasRoom(text.size())) {
      needs_room_ = true;
      return false;
    }
    const ssize_t size = pread(STDOUT_FILENO, text.data(), text.size(), output_relayed_);
    if (size <= 0) break;
    wire::Reply reply;
    reply.mutable_output();
    channel_.Send(reply, size, [&](char* to) { text.copy(to, size); });
    output_relayed_ += size;
    fallocate(STDOUT_FILENO, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, output_relayed_);
  }
  return true;
}

int Lanes::ArmWaker() {
  for (const auto& lane : busy_) {
    if (lane->segments.empty()) continue;
    // Waking for each of many brief commands would cost more than they do.
    uint64_t serial = lane->completed + 1;
    for (uint64_t ns = lane->tallies.front()->typical_ns; serial < lane->sealed; ++serial) {
      ns += lane->tallies[serial - lane->completed]->typical_ns;
      if (ns > kWakeAfterNs) break;
    }
    Segment& next = *std::ranges::lower_bound(lane->segments, serial, {}, &Segment::last_serial);
    if (!next.event || std::exchange(next.will_wake, true)) continue;
    next.event.api().clSetEventCallback(
        next.event.get(), CL_COMPLETE, [](cl_event, cl_int, void*) { DriverWaker().Wake(); },
        nullptr);
  }
  return DriverWaker().fd();
}

void Lanes::ClearWaker() { DriverWaker().Clear(); }

void Lanes::PublishStatus() {
  uint64_t oldest = 0;
  uint64_t devices = 0;
  for (const auto& lane : busy_) {
    devices |= lane->device_bit;
    if (!lane->blocked && (oldest == 0 || lane->running_since_ns < oldest)) {
      oldest = lane->running_since_ns;
    }
  }
  const uint64_t busy_since = status_.busy_since_ns.load(kRelaxed);
  if (busy_since == 0 && !busy_.empty()) {
    status_.busy_since_ns.store(busy_.front()->running_since_ns, kRelaxed);
  } else if (busy_since != 0 && busy_.empty()) {
    status_.busy_since_ns.store(0, kRelaxed);
    status_.device_ns.store(status_.device_ns.load(kRelaxed) + NowNs() - busy_since, kRelaxed);
  }
  status_.running_since_ns.store(oldest, kRelaxed);
  status_.busy_devices.store(devices, kRelaxed);
  status_.queue_depth.store(outstanding_, kRelaxed);
  status_.launches.store(launches_, kRelaxed);
}

void Lanes::Describe(wire::JobDetail& detail) const {
  constexpr int kMaxListed = 100;
  objects_.ForEach<Lane>([&](uint64_t id, const Lane& lane) {
    if (detail.queues_size() >= kMaxListed) return;
    wire::JobDetail::Queue& queue = *detail.add_queues();
    queue.set_id(id);
    queue.set_device(std::bit_width(lane.device_bit));
    queue.set_depth(lane.tallies.size());
    if (lane.segments.empty()) return;
    // A segment's earlier commands are the brief ones.
    const Segment& next = lane.segments.front();
    const std::string& name = lane.tallies[next.last_serial - lane.completed - 1]->name;
    if (lane.blocked) {
      queue.set_blocked(name);
      queue.set_waits_for(absl::StrCat("a command on queue ", next.after_lane));
    } else {
      queue.set_running(name);
      queue.set_running_seconds(static_cast<double>(NowNs() - lane.running_since_ns) / 1e9);
    }
  });
  std::ranges::sort(*detail.mutable_queues(), {}, &wire::JobDetail::Queue::id);
}

}  // namespace clutch::worker

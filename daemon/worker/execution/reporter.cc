#include "daemon/worker/execution/reporter.h"

#include "daemon/worker/abi/status_page.h"

namespace clutch::worker {
namespace {

// How far the client may be behind on commands that nobody watches.
constexpr uint64_t kMaxUnreported = 1024;
constexpr uint64_t kMaxUnreportedNs = 2'000'000;

// All four, or none.
void AddTimes(const gpu::Event& event, wire::Progress& progress) {
  for (cl_uint name = CL_PROFILING_COMMAND_QUEUED; name <= CL_PROFILING_COMMAND_END; ++name) {
    cl_ulong time = 0;
    if (event.api().clGetEventProfilingInfo(event.get(), name, sizeof time, &time, nullptr) !=
        CL_SUCCESS) {
      return progress.clear_times();
    }
    progress.add_times(time);
  }
}

}  // namespace

uint64_t Reporter::DeviceClock::Adjust(uint64_t time) {
  if (!offset) offset = floor - std::min(floor, time);
  time = std::max(time + *offset, floor);
  latest = std::max(latest, time);
  return time;
}

void Reporter::Save(wire::SavedWorker& saved) const {
  for (const auto& [device, clock] : clocks_)
    (*saved.mutable_latest_times())[device] = clock.latest;
}

void Reporter::Restore(const wire::SavedWorker& saved) {
  for (const auto& [device, time] : saved.latest_times())
    clocks_[device] = {.floor = time, .latest = time};
}

void Reporter::Add(Lane& lane, Command command) {
  lane.report_due |= command.watched || lane.running.empty();
  if (command.failure.ok() && !command.timed && command.download.empty()) {
    if (lane.report_due) spent_ = std::move(command.event);
    return;
  }
  lane.report_due = true;
  lane.unreported.push_back(std::move(command));
  ++waiting_;
}

bool Reporter::Report(const LaneList& lanes, bool all) {
  needs_room_ = false;
  bool relayed = all && !lanes.empty() && RelayOutput();
  bool any = false;
  for (const auto& lane : lanes) {
    const uint64_t reported = lane->reported;
    const uint64_t behind = lane->completed() - reported;
    if (behind == 0 || !(all || lane->report_due || behind >= kMaxUnreported ||
                         NowNs() - lane->reported_at_ns > kMaxUnreportedNs)) {
      continue;
    }
    // What a kernel has printed comes before its end.
    if (!relayed && !(relayed = RelayOutput())) break;
    ReportLane(*lane);
    any |= lane->reported != reported;
  }
  spent_ = {};
  return any;
}

void Reporter::ReportLane(Lane& lane) {
  for (; !lane.unreported.empty(); lane.unreported.pop_front(), --waiting_) {
    if (!Send(lane, lane.unreported.front())) return;
  }
  Command last = {.serial = lane.completed()};
  if (lane.reported != last.serial && !Send(lane, last)) return;
  lane.report_due = false;
  if (!lane.running.empty()) lane.reported_at_ns = NowNs();
}

bool Reporter::Send(Lane& lane, Command& command) {
  std::span<const char>& payload = command.download;
  const std::optional<Digest> theirs = std::exchange(command.client_digest, std::nullopt);
  if (!command.failure.ok() || (theirs && Digest::Of(payload, theirs->seed) == *theirs))
    payload = {};
  const bool as_parcel = !payload.empty() && command.region->staging_offset;
  if (!channel_.HasRoom(as_parcel ? 0 : payload.size())) {
    needs_room_ = true;
    return false;
  }
  wire::Reply reply;
  wire::Progress& progress = *reply.mutable_progress();
  progress.set_lane(lane.id);
  progress.set_serial(lane.reported = command.serial);
  if (!command.failure.ok()) {
    progress.set_error(gpu::ClCode(command.failure).value_or(CL_OUT_OF_RESOURCES));
    progress.set_cause(Message(command.failure));
  } else if (command.timed && command.event) {
    AddTimes(command.event, progress);
    DeviceClock& clock = clocks_[lane.device->id];
    for (uint64_t& time : *progress.mutable_times()) time = clock.Adjust(time);
  }
  if (as_parcel) {
    const Region& region = *command.region;
    channel_.SendParcel(*region.staging_offset + (payload.data() - region.pages.data()),
                        payload.size());
    progress.set_has_parcel(true);
    payload = {};
  }
  channel_.Send(reply, payload.size(),
                [&](char* to) { std::memcpy(to, payload.data(), payload.size()); });
  return true;
}

bool Reporter::RelayOutput() {
  const bool relayed = output_.Relay();
  needs_room_ |= !relayed;
  return relayed;
}

}  // namespace clutch::worker

#include "daemon/worker/execution/meter.h"

namespace clutch::worker {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constexpr uint64_t kFreshNs = 10'000'000;

}  // namespace

void Meter::NotePolled() {
  if (has_timeout()) polled_ns_ = NowNs();
}

bool Meter::stale() const { return has_timeout() && NowNs() - polled_ns_ > kFreshNs; }

void Meter::NoteEnded(const Lane& lane, uint64_t sequence, const LaneList& all) {
  for (const auto& other : all) {
    if (other->device->bit == lane.device->bit && !other->running.empty() &&
        other->running.front().sequence > sequence) {
      other->own_since_ns = lane.first_since_ns;
    }
  }
}

void Meter::Publish(const LaneList& lanes) {
  uint64_t busy_from = UINT64_MAX;
  uint64_t oldest = 0;
  uint64_t devices = 0;
  uint64_t depth = 0;
  bool compiling = false;
  for (const auto& lane : lanes) {
    if (lane->running.empty()) continue;
    devices |= lane->device->bit;
    depth += lane->running.size();
    busy_from = std::min(busy_from, lane->first_since_ns);
    if (lane->blocked) continue;
    compiling |= !lane->started;
    if (lane->started && (oldest == 0 || lane->own_since_ns < oldest)) oldest = lane->own_since_ns;
  }
  const uint64_t busy_since = status_.busy_since_ns.load(kRelaxed);
  if (busy_since == 0 && depth != 0) {
    status_.busy_since_ns.store(busy_from, kRelaxed);
  } else if (busy_since != 0 && depth == 0) {
    status_.busy_since_ns.store(0, kRelaxed);
    status_.device_ns.store(status_.device_ns.load(kRelaxed) + NowNs() - busy_since, kRelaxed);
  }
  if (!stale()) status_.running_since_ns.store(oldest, kRelaxed);
  status_.compiling.store(compiling && oldest == 0, kRelaxed);
  status_.busy_devices.store(devices, kRelaxed);
  status_.queue_depth.store(depth, kRelaxed);
  status_.launches.store(launches_, kRelaxed);
}

}  // namespace clutch::worker

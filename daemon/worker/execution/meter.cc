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
  uint64_t oldest = 0;
  uint64_t devices = 0;
  uint64_t computing = 0;
  uint64_t depth = 0;
  bool compiling = false;
  for (const auto& lane : lanes) {
    if (lane->running.empty()) continue;
    const uint64_t bit = lane->device->bit;
    if (!((devices | busy_devices_) & bit))
      StatusOf(status_, bit).busy_since_ns.store(lane->first_since_ns, kRelaxed);
    devices |= bit;
    if (lane->expected_ns != 0) computing |= bit;
    depth += lane->running.size();
    if (lane->blocked) continue;
    compiling |= !lane->started;
    if (lane->started && (oldest == 0 || lane->own_since_ns < oldest)) oldest = lane->own_since_ns;
  }
  for (uint64_t idle = std::exchange(busy_devices_, devices) & ~devices; idle != 0;
       idle &= idle - 1) {
    DeviceStatus& device = StatusOf(status_, idle & -idle);
    const uint64_t since = device.busy_since_ns.load(kRelaxed);
    device.busy_since_ns.store(0, kRelaxed);
    device.busy_ns.store(device.busy_ns.load(kRelaxed) + NowNs() - since,
                         std::memory_order_release);
  }
  status_.computing_devices.store(computing, kRelaxed);
  if (!stale()) status_.running_since_ns.store(oldest, kRelaxed);
  status_.compiling.store(compiling && oldest == 0, kRelaxed);
  status_.busy_devices.store(devices, kRelaxed);
  status_.queue_depth.store(depth, kRelaxed);
  status_.launches.store(launches_, kRelaxed);
}

}  // namespace clutch::worker

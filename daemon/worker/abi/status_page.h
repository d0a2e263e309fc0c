// A page that a worker and the daemon share. It costs the worker no system call to keep current.
// The daemon treats all that it reads here as a claim.
//
// Workers outlast a restart of the daemon, so new fields go at the end of StatusPage, and zero must
// be safe for them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace clutch::worker {

// The descriptors that a worker starts with.
inline constexpr int kControlFd = 3;
inline constexpr int kStatusPageFd = 4;

inline constexpr size_t kMaxDevices = 64;
inline constexpr size_t kStatusPageBytes = 8192;

// A job's part in one device.
struct DeviceStatus {
  // Written by the daemon. The job's memory there may grow to the first without asking, and on
  // `evicting_devices` must shrink to the second.
  std::atomic<uint64_t> allowance_bytes;
  std::atomic<uint64_t> limit_bytes;

  // Written by the worker. Of what is resident, a part could go to the host.
  std::atomic<uint64_t> resident_bytes;
  std::atomic<uint64_t> movable_bytes;
  std::atomic<uint64_t> swapped_bytes;
  // Of one object that moves.
  std::atomic<uint64_t> largest_bytes;
  // Time with work in the driver, up to `busy_since_ns`, which is zero while there is none.
  std::atomic<uint64_t> busy_ns;
  std::atomic<uint64_t> busy_since_ns;
};

// A worker's request for room on a device. The sizes are totals of resident bytes.
struct RoomAsk {
  // Zero while there is none. It is written last.
  std::atomic<uint64_t> number;
  std::atomic<uint64_t> device_id;
  std::atomic<uint64_t> wanted_bytes;
  // Enough to make some progress.
  std::atomic<uint64_t> least_bytes;
  // It is for a new object that could never move.
  std::atomic<bool> for_fixed;
  // The accounts had room, but the driver had none.
  std::atomic<bool> driver_refused;
};

// In a set of devices, bit N - 1 stands for device N.
struct StatusPage {
  // Written by the daemon.
  std::atomic<bool> control_pending;
  std::atomic<bool> memory_limited;
  std::atomic<bool> has_timeout;
  // Keep little work in their drivers, or add none.
  std::atomic<uint64_t> paced_devices;
  std::atomic<uint64_t> held_devices;
  // Wake the daemon when `wanted_devices` changes.
  std::atomic<bool> reports_demand;
  // Allowances hold. The latest ask that they take into account.
  std::atomic<bool> rationed;
  std::atomic<uint64_t> reviewed_ask;
  std::atomic<uint64_t> evicting_devices;
  // The job may not come to these.
  std::atomic<uint64_t> drained_devices;
  // The number of the latest errand, until that is over or called off.
  std::atomic<uint64_t> errand;

  // Written by the worker.
  alignas(128) std::atomic<uint64_t> memory_bytes;
  // The part of that which is only kept for reuse.
  std::atomic<uint64_t> spare_bytes;
  std::atomic<uint64_t> devices;
  std::atomic<uint64_t> busy_devices;
  // Those whose drivers have more than transfers.
  std::atomic<uint64_t> computing_devices;
  // Also those that it holds back such work for, or has computed on a moment ago.
  std::atomic<uint64_t> wanted_devices;
  // Those that no command can go to, since its memory is leaving or away.
  std::atomic<uint64_t> swapping_devices;
  std::atomic<uint64_t> queue_depth;
  std::atomic<uint64_t> held_commands;
  std::atomic<uint64_t> unsent_commands;
  std::atomic<uint64_t> launches;
  // Grows whenever the worker serves a request or sees a command end.
  std::atomic<uint64_t> progress;
  // The same, but not for what a program does by itself once it is idle, such as releasing.
  std::atomic<uint64_t> uses;
  // When the command that has run longest began; zero if none runs.
  std::atomic<uint64_t> running_since_ns;
  std::atomic<bool> building;
  // Under a timeout: the driver is compiling for a launch, or is in a call of the main thread's.
  std::atomic<bool> compiling;
  std::atomic<bool> in_driver_call;
  RoomAsk ask;
  // While the job is saved or restored: its memory's contents, and how much of them has been
  // copied.
  std::atomic<uint64_t> contents_bytes;
  std::atomic<uint64_t> copied_bytes;

  // Device N is at N - 1.
  DeviceStatus by_device[kMaxDevices];

  // Written by the worker: the most that `memory_bytes` has been, less the spares.
  std::atomic<uint64_t> peak_memory_bytes;
};

static_assert(sizeof(StatusPage) <= kStatusPageBytes);

constexpr uint64_t BitOf(uint64_t device_id) { return uint64_t{1} << (device_id - 1); }

inline uint64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace clutch::worker

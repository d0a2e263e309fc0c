// A page that a worker and the daemon share. It costs the worker no system call to keep current.
// The daemon treats all that it reads here as a claim.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace clutch::worker {

// The descriptors that a worker starts with.
inline constexpr int kControlFd = 3;
inline constexpr int kStatusPageFd = 4;

inline constexpr size_t kMaxDevices = 64;

// A job's part in one device.
struct DeviceStatus {
  // Written by the worker. Time with work in the driver, up to `busy_since_ns`, which is zero while
  // there is none.
  std::atomic<uint64_t> busy_ns;
  std::atomic<uint64_t> busy_since_ns;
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
  std::atomic<uint64_t> queue_depth;
  std::atomic<uint64_t> held_commands;
  std::atomic<uint64_t> unsent_commands;
  std::atomic<uint64_t> launches;
  // Grows whenever the worker serves a request or sees a command end.
  std::atomic<uint64_t> progress;
  // When the command that has run longest began; zero if none runs.
  std::atomic<uint64_t> running_since_ns;
  std::atomic<bool> building;
  // Under a timeout: the driver is compiling for a launch, or is in a call of the main thread's.
  std::atomic<bool> compiling;
  std::atomic<bool> in_driver_call;

  // Device N is at N - 1.
  DeviceStatus by_device[kMaxDevices];
};

constexpr uint64_t BitOf(uint64_t device_id) { return uint64_t{1} << (device_id - 1); }

inline uint64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace clutch::worker

#include "daemon/launch/host_memory.h"

#include <algorithm>
#include <chrono>

#include "daemon/launch/cgroups.h"
#include "daemon/launch/kernel_files.h"
#include "proto/base/mutex.h"

namespace clutch::daemon {

uint64_t HostMemory::spare_bytes() const {
  return available_bytes - std::min(available_bytes, total_bytes / 16);
}

HostMemory MeasureHostMemory() {
  const KernelFile meminfo("/proc/meminfo");
  HostMemory memory = {meminfo["MemTotal:"] << 10, meminfo["MemAvailable:"] << 10};
  for (std::filesystem::path group = OwnCgroup(); group.has_relative_path();
       group = group.parent_path()) {
    const uint64_t limit = KernelFile(group / "memory.max").number();
    if (limit == 0) continue;
    const uint64_t charged = KernelFile(group / "memory.current").number();
    const KernelFile stat(group / "memory.stat");
    const uint64_t used =
        charged - std::min(charged, stat["inactive_file "] + stat["active_file "]);
    memory = {std::min(memory.total_bytes, limit),
              std::min(memory.available_bytes, limit - std::min(limit, used))};
  }
  return memory;
}

bool MemoryRanOutLately() {
  using Clock = std::chrono::steady_clock;
  // A large process takes seconds to die.
  constexpr std::chrono::seconds kLately{10};
  static Mutex mutex;
  static std::optional<uint64_t> kills;
  static Clock::time_point until;
  const MutexLock lock(mutex);
  const uint64_t count = KernelFile("/proc/vmstat")["oom_kill "];
  if (std::exchange(kills, count).value_or(count) != count) until = Clock::now() + kLately;
  return Clock::now() < until;
}

}  // namespace clutch::daemon

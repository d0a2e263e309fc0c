// The host's memory, as far as this process's cgroups let it have that.
#pragma once

#include <cstdint>

namespace clutch::daemon {

struct HostMemory {
  // What can be taken, short of a reserve for everyone else.
  uint64_t spare_bytes() const;

  uint64_t total_bytes = 0;
  uint64_t available_bytes = 0;
};

HostMemory MeasureHostMemory();

// Whether the kernel has killed some process for lack of memory in the last few seconds. Exact only
// if it is called more often than that.
bool MemoryRanOutLately();

}  // namespace clutch::daemon

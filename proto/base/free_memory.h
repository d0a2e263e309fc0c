// The answer to CL_DEVICE_GLOBAL_FREE_MEMORY_AMD.
#pragma once

#include <algorithm>
#include <cstdint>

namespace clutch {

struct FreeMemory {
  void LimitTo(uint64_t bytes) {
    total_kib = std::min(total_kib, bytes / 1024);
    largest_block_kib = std::min(largest_block_kib, total_kib);
  }

  uint64_t total_kib = 0;
  uint64_t largest_block_kib = 0;
};

}  // namespace clutch

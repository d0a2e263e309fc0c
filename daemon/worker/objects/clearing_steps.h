// The commands that clear a buffer, in order.
//
// NVIDIA's driver counts a fill's patterns from the start of the buffer, in 31 bits. Past that it
// faults, or fills another place.
#pragma once

#include <algorithm>
#include <cstdint>

namespace clutch::worker {

struct ClearingStep {
  enum class Kind { kFill, kWrite, kCopyFromStart };

  static constexpr uint64_t kWordBytes = 8;
  static constexpr uint64_t kMaxBytes = uint64_t{1} << 30;

  // The one that follows when `offset` bytes are cleared.
  static ClearingStep At(uint64_t offset, uint64_t buffer_bytes) {
    const uint64_t bytes = std::min(kMaxBytes, buffer_bytes - offset);
    if (offset == 0) return {Kind::kFill, bytes};
    if ((offset + bytes) / kWordBytes > INT32_MAX) return {Kind::kCopyFromStart, bytes};
    if (bytes < kWordBytes) return {Kind::kWrite, bytes};
    return {Kind::kFill, bytes - bytes % kWordBytes};
  }

  uint64_t pattern_bytes() const { return bytes % kWordBytes == 0 ? kWordBytes : 1; }

  Kind kind;
  uint64_t bytes;
};

}  // namespace clutch::worker

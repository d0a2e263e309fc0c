// What a bulk connection learns of its link, and what follows from that.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

namespace clutch {

// In kilobytes a second; zero until it is known.
using Rate = uint32_t;

// Counts only the time from each segment's first byte to its last. So it finds what the link could
// carry, however little it is given.
class RateMeter {
 public:
  // Returns whether rate() is new.
  bool Add(size_t bytes, std::chrono::nanoseconds time) {
    using namespace std::chrono_literals;
    bytes_ += bytes;
    time_ += time;
    if (bytes_ < kSampleBytes && time_ < 20ms) return false;
    rate_ = std::clamp<uint64_t>(bytes_ * 1'000'000 / (time_.count() + 1), 1, UINT32_MAX);
    bytes_ = 0;
    time_ = {};
    return true;
  }
  Rate rate() const { return rate_; }

 private:
  static constexpr uint64_t kSampleBytes = uint64_t{2} << 20;

  uint64_t bytes_ = 0;
  std::chrono::nanoseconds time_{};
  Rate rate_ = 0;
};

// The bytes that keep a link busy: twice what it holds, since they stay in staging until reported.
inline size_t WindowFor(Rate rate, std::chrono::microseconds round_trip) {
  return 2 * uint64_t{rate} * std::min<uint64_t>(round_trip.count(), 10'000'000) / 1000;
}

// The zstd level at which one core stays well ahead of a link. None for a fast one. One that is not
// measured yet counts as slow, where a mistake costs more.
inline std::optional<int> CompressionLevelFor(Rate rate) {
  if (rate < 50'000) return 1;
  if (rate < 160'000) return -3;
  return std::nullopt;
}

}  // namespace clutch

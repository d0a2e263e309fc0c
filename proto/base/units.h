// Sizes and durations as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace clutch {

// "512MiB", "512 MB", "1.5g". KB, MB, GB and TB are powers of 1000; the rest, powers of 1024.
absl::StatusOr<uint64_t> ParseSize(const std::string& text);
// "30s", "1m30s", "1.5 hours", "90 d".
absl::StatusOr<std::chrono::milliseconds> ParseDuration(const std::string& text);

std::string FormatSize(uint64_t bytes);
std::string FormatSeconds(double seconds);

inline double Seconds(std::chrono::duration<double> duration) { return duration.count(); }

}  // namespace clutch

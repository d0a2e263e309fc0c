#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace clutch::cli {

// Fails before the daemon has done anything that would then be lost.
absl::Status CheckWritable(const std::filesystem::path& file);

}  // namespace clutch::cli

// Device memory as the kernel charges it to a process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>

namespace clutch::gpu::amd {

// VRAM and GTT, from the DRM clients in /proc/PID/fdinfo and from KFD's counters. Nothing if the
// kernel keeps neither for this process. `root` is where /proc and /sys are.
std::optional<uint64_t> DeviceMemoryOf(pid_t pid, const std::filesystem::path& root = "/");

}  // namespace clutch::gpu::amd

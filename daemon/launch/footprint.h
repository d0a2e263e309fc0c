// What a worker really uses, from the kernel's accounts and not its own word.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace clutch::daemon {

struct Footprint {
  static constexpr uint64_t kMaxProcesses = 64;
  static constexpr uint64_t kMaxThreads = 4096;

  uint64_t processes = 0;
  uint64_t threads = 0;
  // Its processes' memory, and the files that they keep in memory.
  uint64_t host_bytes = 0;
};

// A sandboxed worker must have entered its sandbox. Without `with_files`, that part is skipped.
Footprint MeasureFootprint(pid_t worker, bool sandboxed, bool with_files,
                           std::optional<uid_t> client);

uint64_t CpuTimeNs(pid_t pid);

}  // namespace clutch::daemon

// Keeps a GPU's new memory from showing what it held before.
//
// A driver puts a buffer on the device that first works on it. So where a context has several, the
// clearing waits for the buffer's first command, and its first contents take no device at all.
#pragma once

#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

struct Clearing {
  // Unless it has started.
  absl::Status Start(Context& context, cl_device_id device);
  // An error if a step has failed.
  absl::StatusOr<bool> Ended() const;

  // Its owner outlives every object that can start this.
  cl_mem buffer = nullptr;
  uint64_t bytes = 0;
  uint64_t enqueued_bytes = 0;
  bool started = false;
  std::vector<gpu::Event> steps;
};

struct FirstContents {
  Charge charge;
  Mapping pages;
  uint64_t received = 0;
};

// Takes the next part of a new buffer's first contents, and after the last gives it a handle that
// has them.
absl::Status GatherFirstContents(Memory& memory, uint64_t offset, std::span<const char> part);

}  // namespace clutch::worker

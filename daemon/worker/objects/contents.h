// Moves the whole contents of memory objects between their device and the host.
#pragma once

#include "daemon/worker/objects/contents_file.h"
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// Null if the host has no memory for it.
std::shared_ptr<char> AllocateContents(uint64_t bytes);

// How much of the object is copied at a time. For an image, that is whole rows or slices.
size_t ChunkBytesOf(const Memory& memory);

struct ContentsCopy {
  // With a handle.
  Memory* memory;
  std::shared_ptr<char> host;
  absl::Status result;
  // In place of `host`.
  ContentsFile* file = nullptr;
  uint64_t file_offset = 0;
};

// No command may be using the objects. Returns when all copies have ended, in another order.
void CopyContents(std::span<ContentsCopy> copies, bool to_host);

}  // namespace clutch::worker

// Drops memory objects' handles, with their bytes kept on the host, and makes them again.
//
// Either copy is given up only once the other is whole, so a failure loses nothing.
#pragma once

#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// Those on the device that can move, or else those that have, the largest first.
std::vector<Memory*> MovableObjects(const Objects& objects, uint64_t device_bit, bool swapped);

// No command may be using them. Each goes on after a failure, and returns the first.
absl::Status Evict(std::span<Memory* const> roots, const Objects& objects);
absl::Status Restore(std::span<Memory* const> roots, const Objects& objects);

}  // namespace clutch::worker

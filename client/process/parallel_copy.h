// Work on much memory takes several cores: one cannot fill the memory bus.
#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace clutch::client {

using PartOfWork = absl::FunctionRef<void(size_t offset, size_t bytes)>;

// Calls `work` for parts that together make up `bytes`. Each starts at a multiple of 64.
void InParallel(size_t bytes, PartOfWork work);

// The same for parts small enough to stay in the nearest cache.
void InPieces(size_t bytes, PartOfWork work);

// As memmove.
void ParallelCopy(char* to, const char* from, size_t bytes);
// The same for blocks that do not overlap, but it writes to no page whose bytes are right already.
void ParallelUpdate(char* to, const char* from, size_t bytes);

}  // namespace clutch::client

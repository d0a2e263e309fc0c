#pragma once

#include <cstddef>

namespace clutch::client {

// memmove that takes several cores for a large block: one core cannot fill the memory bus.
void ParallelCopy(char* to, const char* from, size_t bytes);
// The same for blocks that do not overlap, but it writes to no page whose bytes are right already.
void ParallelUpdate(char* to, const char* from, size_t bytes);

}  // namespace clutch::client

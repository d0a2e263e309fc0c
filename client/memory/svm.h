// Shared virtual memory: a buffer that has one address in this process and in the worker.
#pragma once

#include "client/memory/memory.h"

namespace clutch::client {

// The arguments are checked already.
std::shared_ptr<Memory> CreateSvm(Context& context, cl_svm_mem_flags flags, size_t size,
                                  size_t alignment) MAY_UNLOCK;

}  // namespace clutch::client

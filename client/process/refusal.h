#pragma once

#include <CL/cl.h>

namespace clutch::client {

// Thrown by a check and caught at the entry point, which returns the code.
struct Refusal {
  cl_int code;
};

[[noreturn, gnu::noinline]] inline void Refuse(cl_int code) { throw Refusal{code}; }

inline void Require(bool condition, cl_int code) {
  if (!condition) [[unlikely]]
    Refuse(code);
}

}  // namespace clutch::client

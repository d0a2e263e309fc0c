// Rules that delay or fail calls and commands. docs/testing.md gives their form.
#pragma once

#include <CL/cl.h>

#include <chrono>
#include <string>
#include <string_view>

namespace clutch::sim {

// What is left of the matching rules once the call itself has been delayed.
struct Fault {
  cl_int refusal = CL_SUCCESS;
  // These two apply when a command's turn comes.
  cl_int failure = CL_SUCCESS;
  std::chrono::milliseconds duration = {};
};

// Replaces all rules.
void SetFaults(const std::string& rules);

// `size` is a command's bytes, pixels or work-items.
Fault Inject(std::string_view call, size_t size = 0);

}  // namespace clutch::sim

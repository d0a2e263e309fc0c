// All that the client needs to answer for a program and its kernels without asking again.
#pragma once

#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// The devices of the program's context that the program is for.
std::vector<const Device*> ProgramDevices(const gpu::Program& program, const Context& context);

// Returns the devices on which it is said to be executable.
std::vector<const Device*> DescribeBuilds(const Program& program, wire::ProgramState& state);
// Intel's driver crashes on that for a binary that is not built, though it calls it executable.
absl::Status ListKernels(const Program& program, const std::vector<const Device*>& devices,
                         wire::ProgramState& state);

// Keeps the kinds of the kernels' parameters, against which arguments are checked, and whether the
// program may have variables.
void Remember(const wire::ProgramState& state, Program& program);

}  // namespace clutch::worker

#pragma once

#include <CL/cl.h>

namespace clutch::gpu {

// Whether the device runs the kernels of different contexts by turns, even where both would fit.
// No query tells, so this tries it, for about a tenth of a second.
bool TakesTurns(cl_device_id device);

}  // namespace clutch::gpu

// How drivers differ, in ways that no query tells.
#pragma once

#include <CL/cl.h>

#include "proto/base/info_map.h"

namespace clutch::gpu {

// The device nodes that a driver opens.
enum class KernelInterface { kNone, kRenderNode, kAmdRenderNode, kAmdCompute, kNvidia };

struct Quirks {
  KernelInterface kernel_interface = KernelInterface::kRenderNode;
  // NVIDIA's driver crashes when overlapping sub-buffers are held at once.
  bool needs_brief_sub_buffers = false;
  // On NVIDIA's, a command that fails on the device takes its context with it, so the event of a
  // later command shows the failure too.
  bool failures_are_sticky = false;
  // PoCL compiles a kernel for its sizes at a launch, before it reports CL_RUNNING. Others may
  // never report that state.
  bool reports_running = false;
};

Quirks QuirksOf(const InfoMap& platform, const InfoMap& device);
Quirks QuirksOf(cl_device_id device);

}  // namespace clutch::gpu

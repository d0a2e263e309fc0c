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
  // ROCm gives argument info without being asked.
  bool always_has_argument_info = false;
  // It also counts a program's constants and metadata in the size of its global variables.
  bool counts_constants_as_variables = false;
  // NVIDIA's makes bad code of it for a kernel with no parameters. A build then fails, and can be
  // repeated without, but after a compilation only the link fails.
  bool argument_info_breaks_links = false;
  // It also overruns a buffer whenever it lists a kernel whose name has 256 bytes or more.
  bool listing_kernels_is_unsafe = false;
  // Where Mesa cannot share the pages of a USE_HOST_PTR buffer, it copies them and pins nothing.
  bool copies_unshared_pages = false;
};

Quirks QuirksOf(const InfoMap& platform, const InfoMap& device);
Quirks QuirksOf(cl_device_id device);

}  // namespace clutch::gpu

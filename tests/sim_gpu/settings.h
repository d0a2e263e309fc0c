// What the simulated GPU is like, from its SIM_GPU_* variables. docs/testing.md lists them.
#pragma once

#include <CL/cl_icd.h>

#include <string>

namespace clutch::sim {

struct Habits {
  enum class HostPointers {
    // The pages are pinned, and the device has a copy that maps and unmaps keep current.
    kPinnedCopy,
    // The same with no pin, and a copy within the buffer goes through the pages.
    kHiddenCopy,
    kInPlace
  };
  enum class Failures {
    // Nothing else notices: even the commands that wait for a failed one run, and succeed.
    kIsolated,
    kReachWaiters,
    // Every later command of the context fails too, and so do flushes and those events' queries.
    kSticky
  };

  const char* name;
  cl_uint vendor_id;
  HostPointers host_pointers;
  Failures failures;
  size_t device_group_limit = 1024;
  // Kernels report a limit of 256.
  size_t largest_group_run = 1024;
  bool reports_out_of_order = true;
  // Otherwise such a queue is made, and is in order.
  bool refuses_unreported_queues = true;
  bool has_svm = true;
  // It has OpenCL 2.0, and AMD's extensions, flags and answers.
  bool is_rocm = false;
  // It reports OpenCL 3.1 and its extensions.
  bool is_recent = false;
  // It has NVIDIA's trouble with long names, argument info, a null buffer that is too large, and
  // fills that count patterns past 31 bits.
  bool is_fragile = false;
  bool crashes_on_overlapping_sub_buffers = false;
};

struct Settings {
  Habits habits;
  uint64_t memory_bytes;
  uint32_t devices;
  uint32_t seed;
  std::string faults;
};

const Settings& TheSettings();

// For a mistake in a test, or a habit of crashing.
[[noreturn]] void Crash(const std::string& why);

}  // namespace clutch::sim

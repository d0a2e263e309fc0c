// Steers the simulated GPU from inside a job, through a program that it takes as its rules.
#pragma once

#include <sstream>

#include "tests/support/opencl.h"

namespace clutch::test {

// What SIM_GPU_LIKE is, or "generic". Empty for any other device.
inline std::string SimulatedHabits(const Gpu& gpu) {
  const std::string name = gpu.device.getInfo<CL_DEVICE_NAME>();
  const std::string start = "Simulated GPU (";
  return name.starts_with(start) ? name.substr(start.size(), name.size() - start.size() - 1) : "";
}

struct DriverCounts {
  int64_t queues = 0;
  int64_t pins = 0;
  int64_t allocations = 0;
  // On the first device, and on the second.
  int64_t bytes = 0;
  int64_t second_bytes = 0;
};

// Replaces the rules for all of the job's later calls, and while the result lives, in its later
// workers too.
inline cl::Program BuildRules(const Gpu& gpu, const std::string& rules) {
  cl::Program carrier(gpu.context, "#pragma sim_gpu " + rules);
  clBuildProgram(carrier(), 0, nullptr, nullptr, nullptr, nullptr);
  return carrier;
}

inline DriverCounts SetFaults(const Gpu& gpu, const std::string& rules) {
  const cl::Program carrier = BuildRules(gpu, rules);
  DriverCounts counts;
  std::string word;
  std::istringstream(carrier.getBuildInfo<CL_PROGRAM_BUILD_LOG>(gpu.device)) >> word >>
      counts.queues >> word >> counts.pins >> word >> counts.allocations >> word >> counts.bytes >>
      counts.second_bytes;
  return counts;
}

}  // namespace clutch::test

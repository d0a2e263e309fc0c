// Finds and opens vendors' ICDs.
#pragma once

#include <string>
#include <vector>

#include "gpu-backend/opencl/opencl.h"
#include "proto/base/info_map.h"

namespace clutch::gpu {

// The libraries that are registered with the system's loader, except Clutch's own.
std::vector<std::string> InstalledDrivers();
bool IsClutch(const std::string& library);

struct Platform {
  cl_platform_id id;
  std::vector<cl_device_id> devices;
};

// Loads the library for the life of the process: drivers do not survive being unloaded.
absl::StatusOr<std::vector<Platform>> OpenDriver(const std::string& library);

InfoMap DescribePlatform(cl_platform_id platform);
InfoMap DescribeDevice(cl_device_id device);

// 110 for OpenCL 1.1, 300 for 3.0.
int OpenClVersion(cl_device_id device);
bool IsCpu(cl_device_id device);

}  // namespace clutch::gpu

// Finds and opens vendors' ICDs.
#pragma once

#include <string>
#include <vector>

#include "gpu-backend/opencl/opencl.h"
#include "proto/base/extensions.h"
#include "proto/base/free_memory.h"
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

// What a clGet*Info call answers of these names.
template <typename Function, typename... Arguments>
InfoMap QueryAll(NameRange names, Function query, Arguments... arguments) {
  InfoMap info;
  for (cl_uint name = names.first; name <= names.last; ++name) {
    if (auto bytes = Query(query, arguments..., name)) info[name] = *std::move(bytes);
  }
  return info;
}

InfoMap DescribePlatform(cl_platform_id platform);
InfoMap DescribeDevice(cl_device_id device);
// Nothing unless the driver is ROCm's.
std::optional<FreeMemory> QueryFreeMemory(cl_device_id device);

// 110 for OpenCL 1.1, 300 for 3.0.
int OpenClVersion(cl_device_id device);
bool IsCpu(cl_device_id device);

}  // namespace clutch::gpu

#include "gpu-backend/opencl/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace clutch::gpu {
namespace {

namespace fs = std::filesystem;

struct NameRange {
  cl_uint first;
  cl_uint last;
};

constexpr NameRange kPlatformNames[] = {{CL_PLATFORM_PROFILE, CL_PLATFORM_EXTENSIONS_WITH_VERSION}};
constexpr NameRange kDeviceNames[] = {
    {CL_DEVICE_TYPE, CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED_KHR},
    {CL_DEVICE_MAX_NAMED_BARRIER_COUNT_KHR, CL_DEVICE_MAX_NAMED_BARRIER_COUNT_KHR},
    // cl_nv_device_attribute_query, of which the headers name only a part.
    {CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 0x400A},
    {CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_AMD, CL_DEVICE_AVAILABLE_ASYNC_QUEUES_AMD},
    {CL_DEVICE_SPIR_VERSIONS, CL_DEVICE_SPIR_VERSIONS},
    {CL_DEVICE_SUB_GROUP_SIZES_INTEL, CL_DEVICE_SUB_GROUP_SIZES_INTEL},
    {CL_DEVICE_PCI_BUS_INFO_KHR, CL_DEVICE_PCI_BUS_INFO_KHR},
};

template <typename Function, typename Object, size_t kCount>
InfoMap QueryAll(Function query, Object object, const NameRange (&ranges)[kCount]) {
  InfoMap info;
  for (const NameRange range : ranges) {
    for (cl_uint name = range.first; name <= range.last; ++name) {
      if (auto bytes = Query(query, object, name)) info[name] = *std::move(bytes);
    }
  }
  return info;
}

}  // namespace

bool IsClutch(const std::string& library) {
  std::error_code ignored;
  const auto named_so = [](const fs::path& path) {
    return absl::StrContains(path.filename().string(), "clutch_icd");
  };
  return named_so(library) || named_so(fs::canonical(library, ignored));
}

std::vector<std::string> InstalledDrivers() {
  std::set<fs::path> registrations;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator("/etc/OpenCL/vendors", ignored)) {
    if (entry.path().extension() == ".icd") registrations.insert(entry.path());
  }
  std::vector<std::string> libraries;
  for (const fs::path& path : registrations) {
    std::ifstream file(path);
    std::string library;
    std::getline(file, library);
    absl::StripAsciiWhitespace(&library);
    if (!library.empty() && !IsClutch(library) && std::ranges::count(libraries, library) == 0) {
      libraries.push_back(library);
    }
  }
  return libraries;
}

absl::StatusOr<std::vector<Platform>> OpenDriver(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return absl::NotFoundError(dlerror());
  const auto find =
      reinterpret_cast<void* (*)(const char*)>(dlsym(handle, "clGetExtensionFunctionAddress"));
  const auto list =
      reinterpret_cast<clIcdGetPlatformIDsKHR_fn>(find ? find("clIcdGetPlatformIDsKHR") : nullptr);
  if (list == nullptr) return absl::InvalidArgumentError(library + " is not an OpenCL driver");

  cl_uint count = 0;
  if (list(0, nullptr, &count) != CL_SUCCESS) count = 0;
  std::vector<cl_platform_id> ids(count);
  if (count != 0 && list(count, ids.data(), nullptr) != CL_SUCCESS) ids.clear();
  std::vector<Platform> platforms;
  for (cl_platform_id id : ids) {
    const auto get_devices = Api(id).clGetDeviceIDs;
    if (get_devices(id, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> devices(count);
    if (get_devices(id, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr) != CL_SUCCESS) continue;
    platforms.push_back({id, std::move(devices)});
  }
  return platforms;
}

InfoMap DescribePlatform(cl_platform_id platform) {
  return QueryAll(Api(platform).clGetPlatformInfo, platform, kPlatformNames);
}

InfoMap DescribeDevice(cl_device_id device) {
  InfoMap info = QueryAll(Api(device).clGetDeviceInfo, device, kDeviceNames);
  // These are addresses in this process.
  info.erase(CL_DEVICE_PLATFORM);
  info.erase(CL_DEVICE_PARENT_DEVICE);
  return info;
}

int OpenClVersion(cl_device_id device) {
  return ParseOpenClVersion(QueryText(Api(device).clGetDeviceInfo, device, CL_DEVICE_VERSION));
}

bool IsCpu(cl_device_id device) {
  return QueryValue<cl_device_type>(Api(device).clGetDeviceInfo, device, CL_DEVICE_TYPE) &
         CL_DEVICE_TYPE_CPU;
}

}  // namespace clutch::gpu

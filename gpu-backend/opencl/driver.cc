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

// A driver's pointers mean nothing in another process.
std::string Dereference(const std::string& pointers) {
  std::string texts;
  for (const char* text : ValuesIn<const char*>(pointers)) texts.append(text).push_back('\0');
  return texts;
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
    if (!library.empty() && !IsClutch(library) && !std::ranges::contains(libraries, library)) {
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
  InfoMap info;
  for (const NameRange names : {NameRange{CL_PLATFORM_PROFILE, CL_PLATFORM_EXTENSIONS_WITH_VERSION},
                                NameRange{CL_PLATFORM_ICD_SUFFIX_KHR, CL_PLATFORM_ICD_SUFFIX_KHR}})
    info.merge(QueryAll(names, Api(platform).clGetPlatformInfo, platform));
  return info;
}

std::optional<FreeMemory> QueryFreeMemory(cl_device_id device) {
  // Asked for the size alone, ROCm gives that of the first figure.
  FreeMemory free = {0, UINT64_MAX};
  if (Api(device).clGetDeviceInfo(device, CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, sizeof free, &free,
                                  nullptr) != CL_SUCCESS)
    return std::nullopt;
  free.LimitTo(UINT64_MAX);
  return free;
}

InfoMap DescribeDevice(cl_device_id device) {
  const auto ask = [&](NameRange names) {
    return QueryAll(names, Api(device).clGetDeviceInfo, device);
  };
  InfoMap info = ask({CL_DEVICE_TYPE, CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED});
  for (const Extension& extension : kExtensions) {
    info.merge(ask(extension.device_queries));
    for (const auto& [name, pointers] : ask(extension.text_list_queries))
      info[name] = Dereference(pointers);
  }
  if (const auto free = QueryFreeMemory(device)) info.Set(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, *free);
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

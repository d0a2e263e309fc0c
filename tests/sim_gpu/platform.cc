// The platform, its devices and contexts, and the symbols that a loader looks for.
#include "absl/strings/str_cat.h"
#include "gpu-backend/opencl/driver.h"
#include "tests/sim_gpu/entries.h"

namespace clutch::sim {
namespace {

void GetPlatforms(cl_uint capacity, cl_platform_id* platforms, cl_uint* count) {
  if (capacity != 0) *platforms = ThePlatform().handle();
  if (count != nullptr) *count = 1;
}

void GetPlatformInfo(cl_platform_id, cl_uint name, size_t capacity, void* value, size_t* size) {
  if (name == CL_PLATFORM_NAME) return Result{capacity, value, size}.Text("Simulated GPU");
  Try(Pocl().clGetPlatformInfo(ThePlatform().pocl, name, capacity, value, size));
}

void GetDevices(cl_platform_id, cl_device_type type, cl_uint capacity, cl_device_id* handles,
                cl_uint* count) {
  std::vector<Device>& devices = ThePlatform().devices;
  if (!(type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT))) Try(CL_DEVICE_NOT_FOUND);
  for (size_t i = 0; i < capacity && i < devices.size(); ++i) handles[i] = devices[i].handle();
  if (count != nullptr) *count = devices.size();
}

void KeepDevice(cl_device_id) {}

cl_context CreateContext(const cl_context_properties* properties, cl_uint count,
                         const cl_device_id* devices,
                         void (*)(const char*, const void*, size_t, void*), void*) {
  for (; properties != nullptr && *properties != 0; properties += 2) {
    if (*properties == CL_CONTEXT_OFFLINE_DEVICES_AMD && !TheSettings().habits.is_rocm)
      Try(CL_INVALID_PROPERTY);
  }
  const auto context = std::make_shared<Context>();
  context->devices.assign(devices, devices + count);
  context->inner =
      gpu::Context(Make(Pocl().clCreateContext, nullptr, 1, &ThePlatform().cpu, nullptr, nullptr));
  return Context::Publish(context);
}

void* FindFunction(const char* name) {
  const std::map<std::string_view, void*> functions = {
      {"clIcdGetPlatformIDsKHR", reinterpret_cast<void*>(Table().clGetPlatformIDs)},
      {"clGetPlatformInfo", reinterpret_cast<void*>(Table().clGetPlatformInfo)}};
  if (TheSettings().habits.is_rocm && std::string_view(name) == "clCreateProgramWithAssemblyAMD")
    return reinterpret_cast<void*>(Table().clCreateProgramWithSource);
  return functions.contains(name) ? functions.at(name) : nullptr;
}

}  // namespace

Platform::Platform() {
  const auto platforms = gpu::OpenDriver("libpocl.so.2");
  if (!platforms.ok() || platforms->empty()) Crash("PoCL does not load, or has no device");
  pocl = platforms->front().id;
  cpu = platforms->front().devices.front();
}

std::string Platform::DescribeCounts() const {
  std::string counts = absl::StrCat("queues ", queues.load(), " pins ", pins.load(),
                                    " allocations ", allocations.load(), " bytes");
  for (const Device& device : devices) absl::StrAppend(&counts, " ", device.used_bytes.load());
  return counts;
}

Platform& ThePlatform() {
  static Platform& platform = *new Platform;
  return platform;
}

const cl_icd_dispatch& Table() {
  static const cl_icd_dispatch filled = [] {
    cl_icd_dispatch table = {};
    for (const auto add :
         {AddPlatformEntries, AddDeviceInfoEntry, AddQueueEntries, AddMemoryEntries,
          AddCommandEntries, AddProgramEntries, AddKernelEntries}) {
      add(table);
    }
    return table;
  }();
  return filled;
}

void AddPlatformEntries(cl_icd_dispatch& table) {
  SIM_ENTRY(clGetPlatformIDs, GetPlatforms);
  SIM_ENTRY(clGetPlatformInfo, GetPlatformInfo);
  SIM_ENTRY(clGetDeviceIDs, GetDevices);
  SIM_ENTRY(clRetainDevice, KeepDevice);
  SIM_ENTRY(clReleaseDevice, KeepDevice);
  SIM_ENTRY(clCreateContext, CreateContext);
  SIM_ENTRY(clRetainContext, Context::Retain);
  SIM_ENTRY(clReleaseContext, Context::Release);
  table.clCreateSubDevices = [](auto...) { return CL_INVALID_VALUE; };
  table.clGetExtensionFunctionAddress = FindFunction;
  table.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id, const char* name) {
    return FindFunction(name);
  };
}

}  // namespace clutch::sim

extern "C" [[gnu::visibility("default")]] void* clGetExtensionFunctionAddress(const char* name) {
  return clutch::sim::FindFunction(name);
}

// The dispatch table, and the three symbols that loaders look for.
#include <algorithm>

#include "client/api/entry.h"
#include "proto/base/extensions.h"

namespace clutch::client {
namespace {

// Fills the slot of a call that Clutch does not offer. Khronos' loader calls slots unchecked.
struct Unsupported {
  template <typename... Parameters>
  using Plain = cl_int (*)(Parameters...);
  template <typename Result, typename... Parameters>
  using Creating = Result* (*)(Parameters...);

  template <typename... Parameters>
  operator Plain<Parameters...>() const {  // NOLINT(google-explicit-constructor)
    return [](Parameters...) { return CL_INVALID_OPERATION; };
  }
  template <typename Result, typename... Parameters>
  operator Creating<Result, Parameters...>() const {  // NOLINT(google-explicit-constructor)
    return [](Parameters... arguments) -> Result* {
      if (cl_int* error = std::get<sizeof...(Parameters) - 1>(std::tuple(arguments...)))
        *error = CL_INVALID_OPERATION;
      return nullptr;
    };
  }
};

template <typename... Slots>
void MarkUnsupported(Slots&... slots) {
  ((slots = Unsupported()), ...);
}

struct NamedFunction {
  std::string_view name;
  void* (*address)();
};

template <auto kSlot>
void* AddressIn() {
  return reinterpret_cast<void*>(dispatch_table.*kSlot);
}

constexpr NamedFunction kNamedFunctions[] = {
    // ocl-icd asks for this one by name.
    {"clGetPlatformInfo", AddressIn<&cl_icd_dispatch::clGetPlatformInfo>},
    {"clIcdGetPlatformIDsKHR", AddressIn<&cl_icd_dispatch::clGetPlatformIDs>},
    {"clCreateCommandQueueWithPropertiesKHR",
     AddressIn<&cl_icd_dispatch::clCreateCommandQueueWithProperties>},
    {"clCreateProgramWithAssemblyAMD", AssemblyEntry},
    {"clCreateProgramWithILKHR", AddressIn<&cl_icd_dispatch::clCreateProgramWithIL>},
    {"clGetKernelSubGroupInfoKHR", AddressIn<&cl_icd_dispatch::clGetKernelSubGroupInfoKHR>}};

static_assert(std::ranges::all_of(kExtensions, [](const Extension& served) {
  return served.call.empty() ||
         std::ranges::count(kNamedFunctions, served.call, &NamedFunction::name) == 1;
}));

void* CL_API_CALL FindExtensionFunction(const char* name) {
  for (const auto& [known, address] : kNamedFunctions) {
    if (name != nullptr && known == name) return address();
  }
  return nullptr;
}

[[gnu::constructor]] void FillTable() {
  cl_icd_dispatch& t = dispatch_table;
  for (const auto add :
       {AddPlatformEntries, AddContextEntries, AddQueueEntries, AddEventEntries, AddBufferEntries,
        AddBufferCommandEntries, AddImageEntries, AddImageCommandEntries, AddSamplerEntries,
        AddSvmEntries, AddProgramEntries, AddKernelEntries}) {
    add(t);
  }
  t.clGetExtensionFunctionAddress = FindExtensionFunction;
  t.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id, const char* name) {
    return FindExtensionFunction(name);
  };
  for (auto& slot : dispatch_table.later_calls) slot = [] { return CL_INVALID_OPERATION; };
  MarkUnsupported(t.clSetDefaultDeviceCommandQueue, t.clSetProgramReleaseCallback,
                  t.clGetDeviceAndHostTimer, t.clGetHostTimer, t.clCreateSubDevicesEXT,
                  t.clRetainDeviceEXT, t.clReleaseDeviceEXT, t.clCreateFromGLBuffer,
                  t.clCreateFromGLTexture, t.clCreateFromGLTexture2D, t.clCreateFromGLTexture3D,
                  t.clCreateFromGLRenderbuffer, t.clGetGLObjectInfo, t.clGetGLTextureInfo,
                  t.clEnqueueAcquireGLObjects, t.clEnqueueReleaseGLObjects, t.clGetGLContextInfoKHR,
                  t.clCreateEventFromGLsyncKHR, t.clCreateFromEGLImageKHR,
                  t.clEnqueueAcquireEGLObjectsKHR, t.clEnqueueReleaseEGLObjectsKHR,
                  t.clCreateEventFromEGLSyncKHR);
}

}  // namespace
}  // namespace clutch::client

#pragma GCC visibility push(default)
extern "C" {

void* CL_API_CALL clGetExtensionFunctionAddress(const char* name) {
  return clutch::client::FindExtensionFunction(name);
}

cl_int CL_API_CALL clIcdGetPlatformIDsKHR(cl_uint capacity, cl_platform_id* platforms,
                                          cl_uint* count) {
  return clutch::client::dispatch_table.clGetPlatformIDs(capacity, platforms, count);
}

cl_int CL_API_CALL clGetPlatformInfo(cl_platform_id platform, cl_platform_info name,
                                     size_t capacity, void* value, size_t* size) {
  return clutch::client::dispatch_table.clGetPlatformInfo(platform, name, capacity, value, size);
}
}
#pragma GCC visibility pop

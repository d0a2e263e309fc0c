// The dispatch table, and the three symbols that loaders look for.
#include "client/api/entry.h"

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

void* CL_API_CALL FindExtensionFunction(const char* name) {
  const cl_icd_dispatch& table = dispatch_table;
  const std::pair<std::string_view, void*> functions[] = {
      {"clIcdGetPlatformIDsKHR", reinterpret_cast<void*>(table.clGetPlatformIDs)},
      {"clGetPlatformInfo", reinterpret_cast<void*>(table.clGetPlatformInfo)},
      {"clCreateCommandQueueWithPropertiesKHR",
       reinterpret_cast<void*>(table.clCreateCommandQueueWithProperties)},
      {"clCreateProgramWithILKHR", reinterpret_cast<void*>(table.clCreateProgramWithIL)},
      {"clGetKernelSubGroupInfoKHR", reinterpret_cast<void*>(table.clGetKernelSubGroupInfoKHR)}};
  for (const auto& [known, function] : functions) {
    if (name != nullptr && known == name) return function;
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
  MarkUnsupported(t.clSetCommandQueueProperty, t.clSetDefaultDeviceCommandQueue,
                  t.clSetProgramReleaseCallback, t.clGetDeviceAndHostTimer, t.clGetHostTimer,
                  t.clCreateSubDevicesEXT, t.clRetainDeviceEXT, t.clReleaseDeviceEXT,
                  t.clCreateFromGLBuffer, t.clCreateFromGLTexture, t.clCreateFromGLTexture2D,
                  t.clCreateFromGLTexture3D, t.clCreateFromGLRenderbuffer, t.clGetGLObjectInfo,
                  t.clGetGLTextureInfo, t.clEnqueueAcquireGLObjects, t.clEnqueueReleaseGLObjects,
                  t.clGetGLContextInfoKHR, t.clCreateEventFromGLsyncKHR, t.clCreateFromEGLImageKHR,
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

// A vendor's OpenCL objects, reached through their own dispatch tables instead of a loader.
#pragma once

#include <CL/cl_icd.h>

#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace clutch::gpu {

template <typename Object>
const cl_icd_dispatch& Api(Object* object) {
  return **reinterpret_cast<const cl_icd_dispatch* const*>(object);
}

// A failure that carries the OpenCL error which the application should see.
absl::Status ClError(cl_int code, const std::string& cause);
// Nothing for a failure that is not OpenCL's.
std::optional<cl_int> ClCode(const absl::Status& status);

inline absl::Status Check(cl_int code, const char* call) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  return ClError(code, std::string(call) + " failed with error " + std::to_string(code));
}

template <typename Raw, auto kRelease>
class Handle {
 public:
  Handle() = default;
  explicit Handle(Raw raw) : raw_(raw) {}
  Handle(Handle&& other) noexcept : raw_(std::exchange(other.raw_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Handle() {
    if (raw_ != nullptr) (api().*kRelease)(raw_);
  }

  // Calls a driver function whose last parameter receives the error.
  template <typename Function, typename... Arguments>
  static absl::StatusOr<Handle> Create(const char* call, Function create, Arguments... arguments) {
    if (create == nullptr) return Check(CL_INVALID_OPERATION, call);
    cl_int code = CL_SUCCESS;
    Handle handle(create(arguments..., &code));
    if (code != CL_SUCCESS) return Check(code, call);
    if (!handle) return Check(CL_OUT_OF_RESOURCES, call);
    return handle;
  }

  Raw get() const { return raw_; }
  // For the driver to fill in.
  Raw* out() { return &raw_; }
  const cl_icd_dispatch& api() const { return Api(raw_); }
  explicit operator bool() const { return raw_ != nullptr; }

 private:
  Raw raw_ = nullptr;
};

using SubDevice = Handle<cl_device_id, &cl_icd_dispatch::clReleaseDevice>;
using Context = Handle<cl_context, &cl_icd_dispatch::clReleaseContext>;
using Queue = Handle<cl_command_queue, &cl_icd_dispatch::clReleaseCommandQueue>;
using Memory = Handle<cl_mem, &cl_icd_dispatch::clReleaseMemObject>;
using Sampler = Handle<cl_sampler, &cl_icd_dispatch::clReleaseSampler>;
using Program = Handle<cl_program, &cl_icd_dispatch::clReleaseProgram>;
using Kernel = Handle<cl_kernel, &cl_icd_dispatch::clReleaseKernel>;
using Event = Handle<cl_event, &cl_icd_dispatch::clReleaseEvent>;

// Negative for a command that has failed. An error if the driver does not say.
absl::StatusOr<cl_int> StatusOf(const Event& event);
cl_platform_id PlatformOf(cl_device_id device);

// Null if the device's driver has no such call.
template <typename Function>
Function ExtensionFunction(cl_device_id device, const char* name) {
  const auto find = Api(device).clGetExtensionFunctionAddressForPlatform;
  return reinterpret_cast<Function>(find != nullptr ? find(PlatformOf(device), name) : nullptr);
}

// The bytes of a clGet*Info call, if the driver answers it.
template <typename Function, typename... Arguments>
std::optional<std::string> Query(Function query, Arguments... arguments) {
  size_t size = 0;
  if (query(arguments..., 0, nullptr, &size) != CL_SUCCESS) return std::nullopt;
  std::string bytes(size, '\0');
  if (size != 0 && query(arguments..., size, bytes.data(), nullptr) != CL_SUCCESS) {
    return std::nullopt;
  }
  return bytes;
}

// Zero if the driver does not answer.
template <typename Value, typename Function, typename... Arguments>
Value QueryValue(Function query, Arguments... arguments) {
  Value value = {};
  return query(arguments..., sizeof value, &value, nullptr) == CL_SUCCESS ? value : Value{};
}

template <typename Function, typename... Arguments>
std::string QueryText(Function query, Arguments... arguments) {
  const std::string bytes = Query(query, arguments...).value_or("");
  return bytes.substr(0, bytes.find('\0'));
}

}  // namespace clutch::gpu

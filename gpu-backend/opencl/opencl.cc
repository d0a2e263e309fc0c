#include "gpu-backend/opencl/opencl.h"

#include "absl/strings/cord.h"

namespace clutch::gpu {
namespace {

constexpr char kCodePayload[] = "clutch/opencl-error";

}  // namespace

absl::Status ClError(cl_int code, const std::string& cause) {
  absl::Status status = absl::FailedPreconditionError(cause);
  status.SetPayload(kCodePayload, absl::Cord(std::to_string(code)));
  return status;
}

std::optional<cl_int> ClCode(const absl::Status& status) {
  const auto payload = status.GetPayload(kCodePayload);
  if (!payload) return std::nullopt;
  return std::stoi(std::string(*payload));
}

absl::StatusOr<cl_int> StatusOf(const Event& event) {
  cl_int status = CL_COMPLETE;
  const cl_int code = event.api().clGetEventInfo(event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS,
                                                 sizeof status, &status, nullptr);
  if (code != CL_SUCCESS) return Check(code, "clGetEventInfo");
  return status;
}

cl_platform_id PlatformOf(cl_device_id device) {
  cl_platform_id platform = nullptr;
  Api(device).clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(void*), &platform, nullptr);
  return platform;
}

}  // namespace clutch::gpu

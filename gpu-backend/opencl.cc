#include "gpu-backend/opencl.h"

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

}  // namespace clutch::gpu

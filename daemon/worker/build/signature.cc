#include "daemon/worker/build/signature.h"

#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::worker {
namespace {

std::optional<wire::Parameter::Kind> DeclaredKind(const InfoMap& info) {
  const auto space = info.Get<cl_uint>(CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  const auto access = info.Get<cl_uint>(CL_KERNEL_ARG_ACCESS_QUALIFIER);
  const std::string type = info.Text(CL_KERNEL_ARG_TYPE_NAME);
  if (space == 0 || type.empty()) return std::nullopt;
  if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) return wire::Parameter::LOCAL;
  if (info.Get<cl_bitfield>(CL_KERNEL_ARG_TYPE_QUALIFIER) & CL_KERNEL_ARG_TYPE_PIPE)
    return wire::Parameter::PIPE;
  if (type == "sampler_t") return wire::Parameter::SAMPLER;
  if (type == "queue_t") return wire::Parameter::DEVICE_QUEUE;
  if (!type.ends_with('*') && access != 0 && access != CL_KERNEL_ARG_ACCESS_NONE &&
      (space == CL_KERNEL_ARG_ADDRESS_GLOBAL || type.starts_with("image"))) {
    return wire::Parameter::IMAGE;
  }
  return space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? wire::Parameter::VALUE : wire::Parameter::BUFFER;
}

// Binaries and older drivers have no argument info. The specification fixes which kinds of
// parameter take a null buffer, in each of its two forms, and the error for the others.
wire::Parameter::Kind ProbedKind(cl_kernel kernel, cl_uint index) {
  const auto set = [&](const void* value) {
    return gpu::Api(kernel).clSetKernelArg(kernel, index, sizeof(cl_mem), value);
  };
  const void* const null_handle = nullptr;
  const cl_int given_null_handle = set(&null_handle);
  if (given_null_handle == CL_INVALID_SAMPLER) return wire::Parameter::SAMPLER;
  if (given_null_handle == CL_INVALID_MEM_OBJECT) return wire::Parameter::IMAGE;
  // Any bytes are a value, though they may be too many or too few.
  if (set(nullptr) != CL_SUCCESS)
    return given_null_handle == CL_INVALID_ARG_VALUE ? wire::Parameter::PIPE
                                                     : wire::Parameter::VALUE;
  return given_null_handle == CL_SUCCESS ? wire::Parameter::BUFFER : wire::Parameter::LOCAL;
}

// Zero unless it is one of the language's scalars or vectors.
uint32_t SizeOfType(absl::string_view type) {
  constexpr std::pair<const char*, uint32_t> kScalars[] = {
      {"char", 1}, {"short", 2}, {"half", 2}, {"int", 4}, {"float", 4}, {"long", 8}, {"double", 8}};
  if (!absl::ConsumePrefix(&type, "unsigned ")) absl::ConsumePrefix(&type, "u");
  for (const auto& [name, size] : kScalars) {
    if (!absl::ConsumePrefix(&type, name)) continue;
    uint32_t count = 1;
    if (!type.empty() && !absl::SimpleAtoi(type, &count)) return 0;
    // A program can give its own types such names as int32 and float1.
    const bool is_built_in = type.empty() || count == 3 || (count > 1 && 16 % count == 0);
    return is_built_in ? size * std::bit_ceil(count) : 0;
  }
  return 0;
}

}  // namespace

void AddTo(wire::Info& info, const InfoMap& values) {
  info.mutable_values()->insert(values.begin(), values.end());
}

absl::Status DescribeKernel(cl_kernel kernel, const std::vector<const Device*>& devices,
                            int version, wire::KernelSignature& signature) {
  const cl_icd_dispatch& api = gpu::Api(kernel);
  InfoMap own =
      gpu::QueryAll({CL_KERNEL_FUNCTION_NAME, CL_KERNEL_NUM_ARGS}, api.clGetKernelInfo, kernel);
  own.merge(
      gpu::QueryAll({CL_KERNEL_ATTRIBUTES, CL_KERNEL_ATTRIBUTES}, api.clGetKernelInfo, kernel));
  cl_uint count = 0;
  RETURN_IF_ERROR(
      gpu::Check(api.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, nullptr),
                 "clGetKernelInfo"));
  signature.set_name(own.Text(CL_KERNEL_FUNCTION_NAME));
  AddTo(*signature.mutable_info(), own);
  // Before the probes below, whose local arguments would count as the kernel's own memory.
  for (const Device* device : devices) {
    const auto add = [&](NameRange names) {
      AddTo((*signature.mutable_work_groups())[device->id],
            gpu::QueryAll(names, api.clGetKernelWorkGroupInfo, kernel, device->handle));
    };
    add({CL_KERNEL_WORK_GROUP_SIZE, CL_KERNEL_GLOBAL_WORK_SIZE});
    for (const Extension& extension : kExtensions) add(extension.work_group_queries);
  }
  for (cl_uint index = 0; index < count; ++index) {
    InfoMap info;
    if (version >= 120) {
      info = gpu::QueryAll({CL_KERNEL_ARG_ADDRESS_QUALIFIER, CL_KERNEL_ARG_NAME},
                           api.clGetKernelArgInfo, kernel, index);
    }
    wire::Parameter& parameter = *signature.add_parameters();
    AddTo(*parameter.mutable_info(), info);
    const std::optional<wire::Parameter::Kind> declared = DeclaredKind(info);
    parameter.set_kind(declared ? *declared : ProbedKind(kernel, index));
    parameter.set_size(SizeOfType(info.Text(CL_KERNEL_ARG_TYPE_NAME)));
  }
  return absl::OkStatus();
}

}  // namespace clutch::worker

#include "daemon/worker/build/program_state.h"

#include <algorithm>

namespace clutch::worker {
namespace {

template <typename Function, typename... Arguments>
void Collect(wire::Info& info, std::initializer_list<cl_uint> names, Function query,
             Arguments... arguments) {
  for (const cl_uint name : names) {
    if (auto bytes = gpu::Query(query, arguments..., name)) {
      (*info.mutable_values())[name] = *std::move(bytes);
    }
  }
}

std::optional<wire::Parameter::Kind> DeclaredKind(cl_kernel kernel, cl_uint index) {
  const auto query = gpu::Api(kernel).clGetKernelArgInfo;
  const auto value = [&]<typename T>(T, cl_uint name) {
    return gpu::QueryValue<T>(query, kernel, index, name);
  };
  const cl_uint space = value(cl_uint(), CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  const std::string type = gpu::QueryText(query, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
  if (space == 0 || type.empty()) return std::nullopt;
  const cl_uint access = value(cl_uint(), CL_KERNEL_ARG_ACCESS_QUALIFIER);
  if (space == CL_KERNEL_ARG_ADDRESS_LOCAL) return wire::Parameter::LOCAL;
  if (value(cl_bitfield(), CL_KERNEL_ARG_TYPE_QUALIFIER) & CL_KERNEL_ARG_TYPE_PIPE) {
    return wire::Parameter::PIPE;
  }
  if (type == "sampler_t") return wire::Parameter::SAMPLER;
  if (type == "queue_t") return wire::Parameter::DEVICE_QUEUE;
  if (!type.ends_with('*') && access != 0 && access != CL_KERNEL_ARG_ACCESS_NONE &&
      (space == CL_KERNEL_ARG_ADDRESS_GLOBAL || type.starts_with("image"))) {
    return wire::Parameter::IMAGE;
  }
  return space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? wire::Parameter::VALUE : wire::Parameter::BUFFER;
}

// Binaries and older drivers have no argument info. The specification fixes which null arguments
// each kind of parameter accepts, and the error for the others, so trying them tells the kind.
wire::Parameter::Kind ProbedKind(cl_kernel kernel, cl_uint index) {
  const auto set = [&](size_t size, const void* value) {
    return gpu::Api(kernel).clSetKernelArg(kernel, index, size, value);
  };
  const void* const null_handle = nullptr;
  const cl_int given_null_handle = set(sizeof(void*), &null_handle);
  if (given_null_handle == CL_INVALID_SAMPLER) return wire::Parameter::SAMPLER;
  if (given_null_handle == CL_INVALID_MEM_OBJECT) return wire::Parameter::IMAGE;
  if (set(sizeof(void*), nullptr) != CL_SUCCESS) return wire::Parameter::VALUE;
  return set(4 * sizeof(void*), nullptr) == CL_SUCCESS ? wire::Parameter::LOCAL
                                                       : wire::Parameter::BUFFER;
}

// No query gives a value's size.
void ProbeSizes(cl_kernel kernel, cl_uint index, wire::Parameter& parameter) {
  constexpr uint32_t kLargestBuiltIn = 128;
  constexpr int kMostOfAStrictDriver = 2;
  static constexpr char kZeros[4352] = {};
  for (uint32_t size = 1; size <= sizeof kZeros; ++size) {
    if (size > kLargestBuiltIn && !parameter.sizes().empty()) return;
    if (gpu::Api(kernel).clSetKernelArg(kernel, index, size, kZeros) != CL_SUCCESS) continue;
    parameter.add_sizes(size);
    if (parameter.sizes_size() > kMostOfAStrictDriver) return parameter.clear_sizes();
  }
}

absl::Status DescribeKernel(cl_kernel kernel, const std::vector<const Device*>& devices,
                            int version, wire::KernelSignature& signature) {
  const cl_icd_dispatch& api = gpu::Api(kernel);
  signature.set_name(gpu::QueryText(api.clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME));
  Collect(*signature.mutable_info(),
          {CL_KERNEL_FUNCTION_NAME, CL_KERNEL_NUM_ARGS, CL_KERNEL_ATTRIBUTES}, api.clGetKernelInfo,
          kernel);
  // Before the probes below, whose local arguments would count as the kernel's own memory.
  for (const Device* device : devices) {
    Collect((*signature.mutable_work_groups())[device->id],
            {CL_KERNEL_WORK_GROUP_SIZE, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_LOCAL_MEM_SIZE,
             CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_KERNEL_PRIVATE_MEM_SIZE,
             CL_KERNEL_GLOBAL_WORK_SIZE},
            api.clGetKernelWorkGroupInfo, kernel, device->handle);
  }
  cl_uint count = 0;
  RETURN_IF_ERROR(
      gpu::Check(api.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, nullptr),
                 "clGetKernelInfo"));
  for (cl_uint index = 0; index < count; ++index) {
    wire::Parameter& parameter = *signature.add_parameters();
    std::optional<wire::Parameter::Kind> kind;
    if (version >= 120) {
      Collect(*parameter.mutable_info(),
              {CL_KERNEL_ARG_ADDRESS_QUALIFIER, CL_KERNEL_ARG_ACCESS_QUALIFIER,
               CL_KERNEL_ARG_TYPE_NAME, CL_KERNEL_ARG_TYPE_QUALIFIER, CL_KERNEL_ARG_NAME},
              api.clGetKernelArgInfo, kernel, index);
      kind = DeclaredKind(kernel, index);
    }
    parameter.set_kind(kind ? *kind : ProbedKind(kernel, index));
    if (parameter.kind() != wire::Parameter::VALUE) continue;
    ProbeSizes(kernel, index, parameter);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<const Device*> ProgramDevices(const gpu::Program& program, const Context& context) {
  const std::string bytes =
      gpu::Query(program.api().clGetProgramInfo, program.get(), CL_PROGRAM_DEVICES).value_or("");
  std::vector<const Device*> devices;
  for (size_t at = 0; at + sizeof(void*) <= bytes.size(); at += sizeof(void*)) {
    cl_device_id handle = nullptr;
    std::memcpy(&handle, &bytes[at], sizeof(void*));
    const auto found = std::ranges::find(context.devices, handle, &Device::handle);
    devices.push_back(found == context.devices.end() ? nullptr : found->get());
  }
  return devices;
}

absl::Status DescribeProgram(const gpu::Program& program, const Context& context,
                             wire::ProgramState& state) {
  const cl_icd_dispatch& api = program.api();
  std::vector<const Device*> executable;
  for (const auto& device : context.devices) {
    wire::Info info;
    Collect(info,
            {CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_BINARY_TYPE,
             CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE},
            api.clGetProgramBuildInfo, program.get(), device->handle);
    if (info.values().empty()) continue;
    (*state.mutable_builds())[device->id] = std::move(info);
    const auto ask = [&](cl_uint name) {
      return gpu::QueryValue<cl_int>(api.clGetProgramBuildInfo, program.get(), device->handle,
                                     name);
    };
    const cl_int type = ask(CL_PROGRAM_BINARY_TYPE);
    if (ask(CL_PROGRAM_BUILD_STATUS) == CL_BUILD_SUCCESS &&
        type != CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT && type != CL_PROGRAM_BINARY_TYPE_LIBRARY) {
      executable.push_back(device.get());
    }
  }
  if (executable.empty()) return absl::OkStatus();
  cl_uint count = 0;
  cl_int code = api.clCreateKernelsInProgram(program.get(), 0, nullptr, &count);
  // Some drivers call a binary built before it is.
  if (code != CL_SUCCESS && code != CL_OUT_OF_RESOURCES && code != CL_OUT_OF_HOST_MEMORY)
    return absl::OkStatus();
  std::vector<cl_kernel> handles(count);
  if (code == CL_SUCCESS && count != 0)
    code = api.clCreateKernelsInProgram(program.get(), count, handles.data(), nullptr);
  RETURN_IF_ERROR(gpu::Check(code, "clCreateKernelsInProgram"));
  const std::vector<gpu::Kernel> kernels(handles.begin(), handles.end());
  for (const gpu::Kernel& kernel : kernels)
    RETURN_IF_ERROR(
        DescribeKernel(kernel.get(), executable, context.version, *state.add_kernels()));
  Collect(*state.mutable_info(),
          {CL_PROGRAM_NUM_KERNELS, CL_PROGRAM_KERNEL_NAMES, CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT,
           CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT},
          api.clGetProgramInfo, program.get());
  return absl::OkStatus();
}

void RememberParameters(const wire::ProgramState& state, Program& program) {
  program.parameters.clear();
  for (const wire::KernelSignature& kernel : state.kernels()) {
    auto& kinds = program.parameters[kernel.name()];
    for (const wire::Parameter& parameter : kernel.parameters()) kinds.push_back(parameter.kind());
  }
}

}  // namespace clutch::worker

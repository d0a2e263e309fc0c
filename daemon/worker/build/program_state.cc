#include "daemon/worker/build/program_state.h"

#include <algorithm>

#include "daemon/worker/build/signature.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::worker {
namespace {

absl::StatusOr<std::vector<gpu::Kernel>> AllKernels(const gpu::Program& program) {
  const auto create = [&](auto... arguments) {
    return gpu::Check(program.api().clCreateKernelsInProgram(program.get(), arguments...),
                      "clCreateKernelsInProgram");
  };
  cl_uint count = 0;
  RETURN_IF_ERROR(create(0, nullptr, &count));
  std::vector<cl_kernel> handles(count);
  if (count != 0) RETURN_IF_ERROR(create(count, handles.data(), nullptr));
  return std::vector<gpu::Kernel>(handles.begin(), handles.end());
}

bool MayHaveVariables(const wire::ProgramState& state, const Program& program) {
  const Context& context = *program.context;
  if (program.language == Program::Variables::kNever &&
      context.quirks.counts_constants_as_variables)
    return false;
  // PoCL 3 has them in OpenCL C 2.0, though it says that it has none, and reports no size.
  cl_device_id device = context.devices.front()->handle;
  if (program.language == Program::Variables::kAlways &&
      gpu::QueryValue<size_t>(gpu::Api(device).clGetDeviceInfo, device,
                              CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) == 0)
    return true;
  return std::ranges::any_of(state.builds(), [](const auto& build) {
    const InfoMap info(build.second.values());
    return info.Get<size_t>(CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE) != 0;
  });
}

}  // namespace

std::vector<const Device*> ProgramDevices(const gpu::Program& program, const Context& context) {
  const std::string bytes =
      gpu::Query(program.api().clGetProgramInfo, program.get(), CL_PROGRAM_DEVICES).value_or("");
  std::vector<const Device*> devices;
  for (cl_device_id handle : ValuesIn<cl_device_id>(bytes)) {
    const auto found = std::ranges::find(context.devices, handle, &Device::handle);
    devices.push_back(found == context.devices.end() ? nullptr : found->get());
  }
  return devices;
}

std::vector<const Device*> DescribeBuilds(const Program& program, wire::ProgramState& state) {
  std::vector<const Device*> executable;
  for (const auto& device : program.context->devices) {
    const InfoMap info = gpu::QueryAll(
        {CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE},
        program.handle.api().clGetProgramBuildInfo, program.handle.get(), device->handle);
    if (info.empty()) continue;
    AddTo((*state.mutable_builds())[device->id], info);
    const auto type = info.Get<cl_program_binary_type>(CL_PROGRAM_BINARY_TYPE);
    if (info.Get<cl_build_status>(CL_PROGRAM_BUILD_STATUS) == CL_BUILD_SUCCESS &&
        type != CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT && type != CL_PROGRAM_BINARY_TYPE_LIBRARY) {
      executable.push_back(device.get());
    }
  }
  return executable;
}

absl::Status ListKernels(const Program& program, const std::vector<const Device*>& devices,
                         wire::ProgramState& state) {
  ASSIGN_OR_RETURN(const auto kernels, AllKernels(program.handle));
  for (const gpu::Kernel& kernel : kernels) {
    RETURN_IF_ERROR(
        DescribeKernel(kernel.get(), devices, program.context->version, *state.add_kernels()));
  }
  for (const NameRange names :
       {NameRange{CL_PROGRAM_NUM_KERNELS, CL_PROGRAM_KERNEL_NAMES},
        NameRange{CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT, CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT}}) {
    AddTo(*state.mutable_info(),
          gpu::QueryAll(names, program.handle.api().clGetProgramInfo, program.handle.get()));
  }
  return absl::OkStatus();
}

void Remember(const wire::ProgramState& state, Program& program) {
  program.may_have_variables = MayHaveVariables(state, program);
  for (const wire::KernelSignature& kernel : state.kernels()) {
    auto& kinds = program.parameters[kernel.name()] = {};
    for (const wire::Parameter& parameter : kernel.parameters()) kinds.push_back(parameter.kind());
  }
}

}  // namespace clutch::worker

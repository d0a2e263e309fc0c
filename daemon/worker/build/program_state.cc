#include "daemon/worker/build/program_state.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "daemon/worker/build/signature.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::worker {
namespace {

// None if the driver finds the program not executable.
absl::StatusOr<std::optional<std::vector<gpu::Kernel>>> AllKernels(const Program& program) {
  const cl_icd_dispatch& api = program.handle.api();
  cl_program handle = program.handle.get();
  // By name where that can be: NVIDIA's clCreateKernelsInProgram overruns a buffer on long ones.
  const bool by_name = program.context->version >= 120;
  cl_uint count = 0;
  size_t size = 0;
  const cl_int code = by_name
                          ? api.clGetProgramInfo(handle, CL_PROGRAM_KERNEL_NAMES, 0, nullptr, &size)
                          : api.clCreateKernelsInProgram(handle, 0, nullptr, &count);
  if (code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY)
    return gpu::Check(code, "listing kernels");
  if (code != CL_SUCCESS) return std::nullopt;
  std::vector<cl_kernel> handles(count);
  if (count != 0) {
    RETURN_IF_ERROR(gpu::Check(api.clCreateKernelsInProgram(handle, count, handles.data(), nullptr),
                               "clCreateKernelsInProgram"));
  }
  std::vector<gpu::Kernel> kernels(handles.begin(), handles.end());
  std::string names(size, '\0');
  if (size != 0) {
    RETURN_IF_ERROR(gpu::Check(
        api.clGetProgramInfo(handle, CL_PROGRAM_KERNEL_NAMES, size, names.data(), nullptr),
        "listing kernels"));
  }
  for (const absl::string_view name : absl::StrSplit(names.c_str(), ';', absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(kernels.emplace_back(),
                     gpu::Kernel::Create("clCreateKernel", api.clCreateKernel, handle,
                                         std::string(name).c_str()));
  }
  return kernels;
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

absl::Status DescribeKernels(const Program& program, const std::vector<const Device*>& devices,
                             wire::ProgramState& state) {
  if (devices.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto kernels, AllKernels(program));
  if (!kernels) return absl::OkStatus();
  for (const gpu::Kernel& kernel : *kernels) {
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

void RememberParameters(const wire::ProgramState& state, Program& program) {
  program.parameters.clear();
  for (const wire::KernelSignature& kernel : state.kernels()) {
    auto& kinds = program.parameters[kernel.name()];
    for (const wire::Parameter& parameter : kernel.parameters()) kinds.push_back(parameter.kind());
  }
}

}  // namespace clutch::worker

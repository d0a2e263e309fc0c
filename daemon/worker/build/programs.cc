#include "daemon/worker/build/programs.h"
#include "daemon/worker/build/program_state.h"
#include "daemon/worker/build/recent_builds.h"
#include "daemon/worker/build/signature.h"

namespace clutch::worker {
namespace {

using TextCall = decltype(cl_icd_dispatch::clCreateProgramWithSource);

absl::StatusOr<gpu::Program> ProgramFromText(const Context& context, const std::string& content,
                                             const char* name, TextCall create) {
  const char* text = content.c_str();
  const size_t size = content.size();
  return gpu::Program::Create(name, create, context.handle.get(), 1, &text, &size);
}

absl::StatusOr<gpu::Program> ProgramFromBinaries(const Context& context,
                                                 const std::vector<cl_device_id>& devices,
                                                 const wire::CreateProgram& request,
                                                 wire::Answer& answer) {
  std::vector<size_t> sizes;
  std::vector<const unsigned char*> binaries;
  for (const std::string& binary : request.contents()) {
    sizes.push_back(binary.size());
    binaries.push_back(reinterpret_cast<const unsigned char*>(binary.data()));
  }
  std::vector<cl_int> verdicts(devices.size(), CL_SUCCESS);
  auto program = gpu::Program::Create("clCreateProgramWithBinary",
                                      context.handle.api().clCreateProgramWithBinary,
                                      context.handle.get(), devices.size(), devices.data(),
                                      sizes.data(), binaries.data(), verdicts.data());
  for (const cl_int verdict : verdicts) answer.mutable_program()->add_binary_statuses(verdict);
  return program;
}

absl::StatusOr<gpu::Program> NewProgram(const Context& context, const wire::CreateProgram& request,
                                        Scope& scope) {
  ASSIGN_OR_RETURN(const auto devices, DevicesOf(context, request.devices()));
  const bool binaries = request.kind() == wire::CreateProgram::BINARIES;
  if (request.contents().empty() ||
      request.contents_size() != (binaries ? request.devices_size() : 1)) {
    return absl::InvalidArgumentError("a program has the wrong number of parts");
  }
  const std::string& content = request.contents(0);
  const cl_icd_dispatch& api = context.handle.api();
  if (binaries) return ProgramFromBinaries(context, devices, request, scope.answer);
  if (request.kind() == wire::CreateProgram::SOURCE) return ProgramFromSource(context, content);
  cl_device_id any = context.devices.front()->handle;
  if (request.kind() == wire::CreateProgram::ASSEMBLY) {
    return ProgramFromText(context, content, "clCreateProgramWithAssemblyAMD",
                           gpu::ExtensionFunction<TextCall>(any, "clCreateProgramWithAssemblyAMD"));
  }
  if (request.kind() == wire::CreateProgram::IL) {
    const auto create =
        context.version >= 210
            ? api.clCreateProgramWithIL
            : gpu::ExtensionFunction<clCreateProgramWithILKHR_fn>(any, "clCreateProgramWithILKHR");
    return gpu::Program::Create("clCreateProgramWithIL", create, context.handle.get(),
                                content.data(), content.size());
  }
  if (request.kind() == wire::CreateProgram::BUILT_IN && context.version >= 120) {
    return gpu::Program::Create("clCreateProgramWithBuiltInKernels",
                                api.clCreateProgramWithBuiltInKernels, context.handle.get(),
                                devices.size(), devices.data(), content.c_str());
  }
  return gpu::Check(CL_INVALID_OPERATION, "creating a program");
}

absl::StatusOr<gpu::Kernel> NewKernel(const Program& program, const std::string& name) {
  return gpu::Kernel::Create("clCreateKernel", program.handle.api().clCreateKernel,
                             program.handle.get(), name.c_str());
}

// A program that is being built belongs to the builder.
Created<Program> IdleProgram(uint64_t id, const Scope& scope) {
  ASSIGN_OR_RETURN(auto program, scope.objects.Get<Program>(id));
  if (program->building || !program->handle)
    return gpu::ClError(CL_INVALID_OPERATION, "the program is being built, or failed to link");
  return program;
}

// The kernel of that name, or with none all of them.
absl::Status Describe(Program& program, const std::string* name, wire::ProgramState& state) {
  std::vector<const Device*> devices = DescribeBuilds(program, state);
  // Built-in kernels need no build, and on some drivers neither do binaries.
  if (devices.empty()) devices = ProgramDevices(program.handle, *program.context);
  std::erase(devices, nullptr);
  if (name != nullptr) {
    ASSIGN_OR_RETURN(const gpu::Kernel kernel, NewKernel(program, *name));
    RETURN_IF_ERROR(
        DescribeKernel(kernel.get(), devices, program.context->version, *state.add_kernels()));
  } else {
    RETURN_IF_ERROR(ListKernels(program, devices, state));
  }
  Remember(state, program);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<gpu::Program> ProgramFromSource(const Context& context, const std::string& source) {
  return ProgramFromText(context, source, "clCreateProgramWithSource",
                         context.handle.api().clCreateProgramWithSource);
}

Created<Program> Create(const wire::CreateProgram& request, Scope& scope) {
  auto program = std::make_shared<Program>();
  ASSIGN_OR_RETURN(program->context, scope.objects.Get<Context>(request.context()));
  ASSIGN_OR_RETURN(program->handle, NewProgram(*program->context, request, scope));
  program->is_from_source = request.kind() == wire::CreateProgram::SOURCE;
  if (program->is_from_source) {
    if (request.contents(0).size() <= kMaxRecentBuildBytes) program->source = request.contents(0);
  } else {
    DescribeBuilds(*program, *scope.answer.mutable_program());
  }
  return program;
}

absl::Status Handle(const wire::DescribeKernels& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto program, IdleProgram(request.program(), scope));
  return Describe(*program, request.has_name() ? &request.name() : nullptr,
                  *scope.answer.mutable_program());
}

Created<Kernel> Create(const wire::CreateKernel& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto program, IdleProgram(request.program(), scope));
  if (!program->parameters.contains(request.name())) {
    // The client may have its description from an earlier worker.
    wire::ProgramState unasked;
    RETURN_IF_ERROR(Describe(*program, &request.name(), unasked));
  }
  const auto parameters = program->parameters.find(request.name());
  if (parameters == program->parameters.end())
    return gpu::Check(CL_INVALID_KERNEL_NAME, "clCreateKernel");
  auto kernel = std::make_shared<Kernel>();
  kernel->context = program->context;
  kernel->parameters = parameters->second;
  kernel->may_have_variables = program->may_have_variables;
  kernel->stats = &scope.accounts.StatsOfKernel(request.name());
  ASSIGN_OR_RETURN(kernel->handle, NewKernel(*program, request.name()));
  return kernel;
}

absl::Status Handle(const wire::Specialize& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto program, IdleProgram(request.program(), scope));
  const auto specialize = program->context->version >= 220
                              ? program->handle.api().clSetProgramSpecializationConstant
                              : nullptr;
  return gpu::Check(specialize ? specialize(program->handle.get(), request.constant(),
                                            request.value().size(), request.value().data())
                               : CL_INVALID_OPERATION,
                    "clSetProgramSpecializationConstant");
}

absl::Status Handle(const wire::QuerySubGroups& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto kernel, scope.objects.Get<Kernel>(request.kernel()));
  ASSIGN_OR_RETURN(const Device* device, kernel->context->FindDevice(request.device()));
  const cl_icd_dispatch& api = kernel->handle.api();
  const int version = kernel->context->version;
  const auto query = version >= 210   ? api.clGetKernelSubGroupInfo
                     : version >= 200 ? api.clGetKernelSubGroupInfoKHR
                                      : nullptr;
  if (query == nullptr) return gpu::Check(CL_INVALID_OPERATION, "clGetKernelSubGroupInfo");
  size_t result[3] = {};
  size_t size = 0;
  const std::string& input = request.input();
  RETURN_IF_ERROR(gpu::Check(query(kernel->handle.get(), device->handle, request.name(),
                                   input.size(), input.empty() ? nullptr : input.data(),
                                   std::min(request.result_size(), sizeof result), result, &size),
                             "clGetKernelSubGroupInfo"));
  scope.answer.set_sub_group_info(result, std::min(size, sizeof result));
  return absl::OkStatus();
}

absl::Status GetBinaries(const Program& program, wire::Binaries& result) {
  const auto query = [&](cl_uint name, auto& values) {
    return gpu::Check(
        program.handle.api().clGetProgramInfo(
            program.handle.get(), name, values.size() * sizeof values[0], values.data(), nullptr),
        "clGetProgramInfo");
  };
  const std::vector<const Device*> devices = ProgramDevices(program.handle, *program.context);
  std::vector<size_t> sizes(devices.size());
  RETURN_IF_ERROR(query(CL_PROGRAM_BINARY_SIZES, sizes));
  std::vector<char*> binaries;
  for (size_t i = 0; i < devices.size(); ++i) {
    wire::Binaries::Binary& binary = *result.add_binaries();
    binary.set_device(devices[i] ? devices[i]->id : 0);
    binary.mutable_content()->resize(sizes[i]);
    binaries.push_back(binary.mutable_content()->data());
  }
  if (std::ranges::count(sizes, 0) == std::ssize(sizes)) return absl::OkStatus();
  return query(CL_PROGRAM_BINARIES, binaries);
}

}  // namespace clutch::worker

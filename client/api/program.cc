#include "client/program/program.h"
#include "client/api/entry.h"

namespace clutch::client {
namespace {

using BuildNotify = void(CL_CALLBACK*)(cl_program, void*);

Program::Devices ReadDevices(const Program::Devices& allowed, cl_uint count,
                             const cl_device_id* handles) {
  Require((count == 0) == (handles == nullptr), CL_INVALID_VALUE);
  Program::Devices devices;
  for (cl_device_id handle : std::span(handles, count)) {
    devices.push_back(Device::From(handle).Share());
    Require(std::ranges::contains(allowed, devices.back()), CL_INVALID_DEVICE);
  }
  return devices;
}

template <Program::Kind kKind>
cl_program CreateFromText(cl_context handle, cl_uint count, const char** strings,
                          const size_t* lengths) MAY_UNLOCK {
  Context& context = Context::From(handle);
  Require(count != 0 && strings != nullptr, CL_INVALID_VALUE);
  std::string text;
  for (cl_uint i = 0; i < count; ++i) {
    Require(strings[i] != nullptr, CL_INVALID_VALUE);
    text.append(strings[i],
                lengths != nullptr && lengths[i] != 0 ? lengths[i] : std::strlen(strings[i]));
  }
  return Program::Create(context, kKind, context.devices, {std::move(text)})->Retain();
}

cl_program CreateFromBinaries(cl_context handle, cl_uint count, const cl_device_id* handles,
                              const size_t* lengths, const unsigned char** binaries,
                              cl_int* verdicts) MAY_UNLOCK {
  Context& context = Context::From(handle);
  Require(count != 0 && lengths != nullptr && binaries != nullptr, CL_INVALID_VALUE);
  Program::Devices devices = ReadDevices(context.devices, count, handles);
  std::vector<std::string> contents;
  for (cl_uint i = 0; i < count; ++i) {
    const bool present = lengths[i] != 0 && binaries[i] != nullptr;
    if (verdicts != nullptr) verdicts[i] = present ? CL_SUCCESS : CL_INVALID_VALUE;
    if (present) contents.emplace_back(reinterpret_cast<const char*>(binaries[i]), lengths[i]);
  }
  Require(contents.size() == count, CL_INVALID_VALUE);
  return Program::Create(context, wire::CreateProgram::BINARIES, std::move(devices),
                         std::move(contents), {verdicts, verdicts != nullptr ? count : 0})
      ->Retain();
}

bool TakesIl(const Context& context) {
  return std::ranges::any_of(context.devices, [](const auto& device) {
    return !device->info.Text(CL_DEVICE_IL_VERSION).empty();
  });
}

cl_program CreateFromIl(cl_context handle, const void* il, size_t length) MAY_UNLOCK {
  Context& context = Context::From(handle);
  Require(TakesIl(context), CL_INVALID_OPERATION);
  Require(il != nullptr && length != 0, CL_INVALID_VALUE);
  return Program::Create(context, wire::CreateProgram::IL, context.devices,
                         {std::string(static_cast<const char*>(il), length)})
      ->Retain();
}

cl_program CreateFromBuiltIns(cl_context handle, cl_uint count, const cl_device_id* handles,
                              const char* names) MAY_UNLOCK {
  Context& context = Context::From(handle);
  Require(count != 0 && names != nullptr, CL_INVALID_VALUE);
  return Program::Create(context, wire::CreateProgram::BUILT_IN,
                         ReadDevices(context.devices, count, handles), {names})
      ->Retain();
}

// Builds are over when their calls return, so the application is told at once.
void Tell(BuildNotify notify, Program& program, void* data) MAY_UNLOCK {
  if (notify == nullptr) return;
  const std::shared_ptr<Program> alive = program.Share();
  const Unlocked unlocked;
  notify(alive->handle(), data);
}

void RunBuild(wire::Build::Step step, Program& program, cl_uint count, const cl_device_id* handles,
              const char* options, const std::vector<Program::Header>& headers, BuildNotify notify,
              void* data) MAY_UNLOCK {
  Require(notify != nullptr || data == nullptr, CL_INVALID_VALUE);
  const Program::Devices targets = ReadDevices(program.devices, count, handles);
  Require(!program.building && program.kernel_count == 0 && program.kind, CL_INVALID_OPERATION);
  const cl_int verdict = program.Build(step, targets, options, headers);
  Tell(notify, program, data);
  Require(verdict == CL_SUCCESS, verdict);
}

void BuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                  const char* options, BuildNotify notify, void* data) MAY_UNLOCK {
  RunBuild(wire::Build::BUILD, Program::From(program), count, devices, options, {}, notify, data);
}

void CompileProgram(cl_program handle, cl_uint count, const cl_device_id* devices,
                    const char* options, cl_uint header_count, const cl_program* header_programs,
                    const char** names, BuildNotify notify, void* data) MAY_UNLOCK {
  Program& program = Program::From(handle);
  Require((header_count == 0) == (header_programs == nullptr) &&
              (header_count == 0) == (names == nullptr),
          CL_INVALID_VALUE);
  std::vector<Program::Header> headers;
  for (cl_uint i = 0; i < header_count; ++i) {
    Require(names[i] != nullptr, CL_INVALID_VALUE);
    headers.push_back({names[i], Program::From(header_programs[i]).content});
  }
  RunBuild(wire::Build::COMPILE, program, count, devices, options, headers, notify, data);
}

// A failed link returns both an error and a program, which has the log.
cl_program CL_API_CALL LinkProgram(cl_context handle, cl_uint count, const cl_device_id* handles,
                                   const char* options, cl_uint input_count,
                                   const cl_program* input_handles, BuildNotify notify, void* data,
                                   cl_int* error) {
  cl_program result = nullptr;
  const cl_int code = Guarded([&]() MAY_UNLOCK {
    Context& context = Context::From(handle);
    Require(input_count != 0 && input_handles != nullptr && (notify != nullptr || data == nullptr),
            CL_INVALID_VALUE);
    const Program::Devices devices = ReadDevices(context.devices, count, handles);
    std::vector<std::shared_ptr<Program>> inputs;
    for (cl_program input : std::span(input_handles, input_count)) {
      inputs.push_back(Program::From(input).Share());
      Require(inputs.back()->context.get() == &context, CL_INVALID_PROGRAM);
    }
    const auto program = std::make_shared<Program>(context, std::nullopt,
                                                   devices.empty() ? context.devices : devices);
    const cl_int verdict = program->Link(options, inputs);
    if (program->has_build()) {
      result = program->Retain();
      Tell(notify, *program, data);
    }
    Require(verdict == CL_SUCCESS, verdict);
  });
  if (error != nullptr) *error = code;
  return result;
}

void GetBinaries(Program& program, const InfoResult& result) MAY_UNLOCK {
  const size_t bytes = program.devices.size() * sizeof(char*);
  if (result.size != nullptr) *result.size = bytes;
  if (result.value == nullptr) return;
  Require(result.capacity >= bytes, CL_INVALID_VALUE);
  auto* const* target = static_cast<char* const*>(result.value);
  for (const std::string& binary : program.Binaries()) {
    if (char* to = *target++) binary.copy(to, binary.size());
  }
}

void GetProgramInfo(cl_program handle, cl_program_info name, size_t capacity, void* value,
                    size_t* size) MAY_UNLOCK {
  Program& program = Program::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_PROGRAM_REFERENCE_COUNT:
      return result.Value<cl_uint>(program.references());
    case CL_PROGRAM_CONTEXT:
      return result.Value<cl_context>(program.context->handle());
    case CL_PROGRAM_NUM_DEVICES:
      return result.Value<cl_uint>(program.devices.size());
    case CL_PROGRAM_DEVICES:
      return result.Array(HandlesOf(program.devices));
    case CL_PROGRAM_SOURCE:
      return result.Text(program.kind != wire::CreateProgram::IL ? program.content : "");
    case CL_PROGRAM_IL:
      return result.Bytes(program.content.data(),
                          program.kind == wire::CreateProgram::IL ? program.content.size() : 0);
    case CL_PROGRAM_BINARY_SIZES: {
      std::vector<size_t> sizes;
      for (const std::string& binary : program.Binaries()) sizes.push_back(binary.size());
      return result.Array(sizes);
    }
    case CL_PROGRAM_BINARIES:
      return GetBinaries(program, result);
    case CL_PROGRAM_NUM_KERNELS:
    case CL_PROGRAM_KERNEL_NAMES:
    case CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT:
    case CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT:
      program.AllKernels();
      return result.From(program.info, name);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

void GetProgramBuildInfo(cl_program handle, cl_device_id device_handle, cl_program_build_info name,
                         size_t capacity, void* value, size_t* size) {
  const Program& program = Program::From(handle);
  InfoResult{capacity, value, size}.From(
      program.BuildInfo(program.context->OwnDevice(device_handle)), name);
}

void SetSpecializationConstant(cl_program handle, cl_uint constant, size_t size,
                               const void* value) MAY_UNLOCK {
  Program& program = Program::From(handle);
  Require(TakesIl(*program.context), CL_INVALID_OPERATION);
  Require(program.kind == wire::CreateProgram::IL, CL_INVALID_PROGRAM);
  Require(value != nullptr && size <= sizeof(cl_long16), CL_INVALID_VALUE);
  wire::Call call;
  call.mutable_specialize()->set_program(program.id);
  call.mutable_specialize()->set_constant(constant);
  call.mutable_specialize()->set_value(value, size);
  program.session.Call(call);
}

}  // namespace

void* AssemblyEntry() {
  return reinterpret_cast<void*>(kEntry<CreateFromText<wire::CreateProgram::ASSEMBLY>>);
}

void AddProgramEntries(cl_icd_dispatch& table) {
  table.clCreateProgramWithSource = kEntry<CreateFromText<wire::CreateProgram::SOURCE>>;
  table.clCreateProgramWithBinary = kEntry<CreateFromBinaries>;
  table.clCreateProgramWithIL = kEntry<CreateFromIl>;
  table.clCreateProgramWithBuiltInKernels = kEntry<CreateFromBuiltIns>;
  table.clRetainProgram = kEntry<RetainObject<Program>>;
  table.clReleaseProgram = kEntry<ReleaseObject<Program>>;
  table.clBuildProgram = kEntry<BuildProgram>;
  table.clCompileProgram = kEntry<CompileProgram>;
  table.clLinkProgram = LinkProgram;
  table.clGetProgramInfo = kEntry<GetProgramInfo>;
  table.clGetProgramBuildInfo = kEntry<GetProgramBuildInfo>;
  table.clSetProgramSpecializationConstant = kEntry<SetSpecializationConstant>;
}

}  // namespace clutch::client

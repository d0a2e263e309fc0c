// Programs. Each is built once, for PoCL's device, and serves all the devices of its context.
#include "absl/strings/str_split.h"
#include "tests/sim_gpu/entries.h"

namespace clutch::sim {
namespace {

constexpr std::string_view kRulesPrefix = "#pragma sim_gpu";
constexpr char kArgumentInfoOption[] = "-cl-kernel-arg-info";

using BuildNotify = void (*)(cl_program, void*);

cl_program Publish(cl_context context, cl_program inner) {
  const auto program = std::make_shared<Program>();
  program->context = Context::From(context).self;
  program->inner = gpu::Program(inner);
  return Program::Publish(program);
}

std::vector<cl_program> Inners(const cl_program* programs, cl_uint count) {
  std::vector<cl_program> inners;
  for (cl_program program : std::span(programs, count))
    inners.push_back(Program::From(program).inner.get());
  return inners;
}

cl_program FromSource(cl_context context, cl_uint count, const char** texts, const size_t* sizes) {
  cl_program program =
      Publish(context, Make(Pocl().clCreateProgramWithSource, Context::From(context).inner.get(),
                            count, texts, sizes));
  const std::string source = gpu::QueryText(Pocl().clGetProgramInfo,
                                            Program::From(program).inner.get(), CL_PROGRAM_SOURCE);
  if (source.starts_with(kRulesPrefix))
    Program::From(program).rules = source.substr(kRulesPrefix.size());
  return program;
}

cl_program FromBinaries(cl_context context, cl_uint count, const cl_device_id*, const size_t* sizes,
                        const unsigned char** binaries, cl_int* verdicts) {
  cl_program inner = Make(Pocl().clCreateProgramWithBinary, Context::From(context).inner.get(), 1,
                          &ThePlatform().cpu, sizes, binaries, verdicts);
  if (verdicts != nullptr) std::fill_n(verdicts, count, CL_SUCCESS);
  cl_program program = Publish(context, inner);
  Program::From(program).is_unbuilt_binary = true;
  return program;
}

bool MakesBadCode(const Program& program, const char* options) {
  return TheSettings().habits.is_fragile && options != nullptr &&
         std::strstr(options, kArgumentInfoOption) != nullptr &&
         gpu::QueryText(Pocl().clGetProgramInfo, program.inner.get(), CL_PROGRAM_SOURCE)
             .contains("() {}");
}

// PoCL always makes argument info, and the habits say who gets to see it.
std::string PoclOptions(Program& program, const char* options) {
  const std::string own = options != nullptr ? options : "";
  program.has_argument_info = TheSettings().habits.is_rocm || own.contains(kArgumentInfoOption);
  return own + " " + kArgumentInfoOption;
}

void Build(cl_program handle, cl_uint, const cl_device_id*, const char* options, BuildNotify notify,
           void* data) {
  Program& program = Program::From(handle);
  if (program.rules) {
    SetFaults(*program.rules);
    program.counts = ThePlatform().DescribeCounts();
    Try(CL_BUILD_PROGRAM_FAILURE);
  }
  if (MakesBadCode(program, options)) Try(CL_BUILD_PROGRAM_FAILURE);
  program.is_unbuilt_binary = false;
  const cl_int code = Pocl().clBuildProgram(
      program.inner.get(), 0, nullptr, PoclOptions(program, options).c_str(), nullptr, nullptr);
  if (notify != nullptr) notify(handle, data);
  Try(code);
}

void Compile(cl_program program, cl_uint, const cl_device_id*, const char* options, cl_uint count,
             const cl_program* headers, const char** names, BuildNotify, void*) {
  Program::From(program).has_bad_code = MakesBadCode(Program::From(program), options);
  Try(Pocl().clCompileProgram(Program::From(program).inner.get(), 0, nullptr,
                              PoclOptions(Program::From(program), options).c_str(), count,
                              count != 0 ? Inners(headers, count).data() : nullptr, names, nullptr,
                              nullptr));
}

cl_program Link(cl_context context, cl_uint, const cl_device_id*, const char* options,
                cl_uint count, const cl_program* inputs, BuildNotify, void*) {
  for (cl_program input : std::span(inputs, count)) {
    if (Program::From(input).has_bad_code) Try(CL_LINK_PROGRAM_FAILURE);
  }
  return Publish(context, Make(Pocl().clLinkProgram, Context::From(context).inner.get(), 0, nullptr,
                               options, count, Inners(inputs, count).data(), nullptr, nullptr));
}

void GetProgramInfo(cl_program handle, cl_uint name, size_t capacity, void* value, size_t* size) {
  const Program& program = Program::From(handle);
  const std::vector<cl_device_id>& devices = program.context->devices;
  const Result result = {capacity, value, size};
  cl_program inner = program.inner.get();
  switch (name) {
    case CL_PROGRAM_NUM_KERNELS:
    case CL_PROGRAM_KERNEL_NAMES:
      program.CheckListing();
      return Try(Pocl().clGetProgramInfo(inner, name, capacity, value, size));
    case CL_PROGRAM_NUM_DEVICES:
      return result.Value<cl_uint>(devices.size());
    case CL_PROGRAM_DEVICES:
      return result.Array(std::span(devices));
    case CL_PROGRAM_BINARY_SIZES: {
      const std::vector sizes(devices.size(),
                              gpu::QueryValue<size_t>(Pocl().clGetProgramInfo, inner, name));
      return result.Array(std::span(sizes));
    }
    case CL_PROGRAM_BINARIES:
      for (char*& binary : std::span(static_cast<char**>(value), capacity / sizeof(char*)))
        Try(Pocl().clGetProgramInfo(inner, name, sizeof(char*), &binary, nullptr));
      if (size != nullptr) *size = devices.size() * sizeof(char*);
      return;
    default:
      Try(Pocl().clGetProgramInfo(inner, name, capacity, value, size));
  }
}

void GetBuildInfo(cl_program handle, cl_device_id, cl_uint name, size_t capacity, void* value,
                  size_t* size) {
  const Program& program = Program::From(handle);
  if (program.rules && name == CL_PROGRAM_BUILD_LOG)
    return Result{capacity, value, size}.Text(program.counts);
  // As Intel's driver does.
  if (program.is_unbuilt_binary && name == CL_PROGRAM_BUILD_STATUS)
    return Result{capacity, value, size}.Value<cl_build_status>(CL_BUILD_SUCCESS);
  Try(Pocl().clGetProgramBuildInfo(program.inner.get(), ThePlatform().cpu, name, capacity, value,
                                   size));
}

}  // namespace

void Program::CheckListing() const {
  constexpr size_t kLongName = 256;
  if (is_unbuilt_binary) Crash("the kernels of an unbuilt binary are listed");
  if (!TheSettings().habits.is_fragile) return;
  const std::string names =
      gpu::QueryText(Pocl().clGetProgramInfo, inner.get(), CL_PROGRAM_KERNEL_NAMES);
  for (const absl::string_view name : absl::StrSplit(names, ';')) {
    if (name.size() >= kLongName) Crash("a kernel with a long name is listed");
  }
}

void AddProgramEntries(cl_icd_dispatch& table) {
  SIM_ENTRY(clCreateProgramWithSource, FromSource);
  SIM_ENTRY(clCreateProgramWithBinary, FromBinaries);
  SIM_ENTRY(clBuildProgram, Build);
  SIM_ENTRY(clCompileProgram, Compile);
  SIM_ENTRY(clLinkProgram, Link);
  SIM_ENTRY(clGetProgramInfo, GetProgramInfo);
  SIM_ENTRY(clGetProgramBuildInfo, GetBuildInfo);
  SIM_ENTRY(clRetainProgram, Program::Retain);
  SIM_ENTRY(clReleaseProgram, Program::Release);
}

}  // namespace clutch::sim

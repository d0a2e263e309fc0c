// Kernels. A launch keeps its arguments, and gives them to PoCL when its turn comes.
#include <numeric>

#include "tests/sim_gpu/entries.h"
#include "tests/sim_gpu/queues.h"

namespace clutch::sim {
namespace {

constexpr size_t kReportedGroupLimit = 256;

struct Argument {
  // Sets it on PoCL's kernel.
  std::function<cl_int(cl_kernel)> set;
  // As on real drivers, a kernel does not keep these alive.
  Memory* memory = nullptr;
  Sampler* sampler = nullptr;
};

struct Kernel : Object<Kernel, cl_kernel> {
  void Set(cl_uint index, Argument argument) {
    const std::lock_guard lock(mutex);
    Try(argument.set(inner.get()));
    arguments[index] = std::move(argument);
  }

  std::shared_ptr<Program> program;
  // Guards the arguments of `inner`.
  std::mutex mutex;
  gpu::Kernel inner;
  std::map<cl_uint, Argument> arguments;
};

cl_kernel PublishKernel(cl_program program, cl_kernel inner) {
  const auto kernel = std::make_shared<Kernel>();
  kernel->program = Program::From(program).self;
  kernel->inner = gpu::Kernel(inner);
  return Kernel::Publish(kernel);
}

cl_kernel CreateKernel(cl_program program, const char* name) {
  return PublishKernel(program,
                       Make(Pocl().clCreateKernel, Program::From(program).inner.get(), name));
}

void CreateKernels(cl_program program, cl_uint capacity, cl_kernel* kernels, cl_uint* count) {
  Program::From(program).CheckListing();
  cl_uint made = 0;
  Try(Pocl().clCreateKernelsInProgram(Program::From(program).inner.get(), capacity, kernels,
                                      &made));
  for (cl_kernel& kernel : std::span(kernels, std::min(made, capacity)))
    kernel = PublishKernel(program, kernel);
  if (count != nullptr) *count = made;
}

void SetArgument(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  // It takes a null buffer of any size, and clears that many bytes.
  const auto space =
      gpu::QueryValue<cl_uint>(Pocl().clGetKernelArgInfo, Kernel::From(kernel).inner.get(), index,
                               CL_KERNEL_ARG_ADDRESS_QUALIFIER);
  if (TheSettings().habits.is_fragile && value == nullptr && size > sizeof(cl_mem) &&
      space == CL_KERNEL_ARG_ADDRESS_GLOBAL)
    Crash("a null buffer is too large");
  std::string bytes;
  if (value != nullptr) bytes.assign(static_cast<const char*>(value), size);
  Argument argument;
  if (void* handle = nullptr; bytes.size() == sizeof handle) {
    std::memcpy(&handle, value, sizeof handle);
    if ((argument.memory = Memory::Find(handle))) handle = argument.memory->inner.get();
    if ((argument.sampler = Sampler::Find(handle))) handle = argument.sampler->inner.get();
    std::memcpy(bytes.data(), &handle, sizeof handle);
  }
  argument.set = [=](cl_kernel inner) {
    return Pocl().clSetKernelArg(inner, index, size, value != nullptr ? bytes.data() : nullptr);
  };
  Kernel::From(kernel).Set(index, std::move(argument));
}

void SetSvmArgument(cl_kernel kernel, cl_uint index, const void* pointer) {
  Kernel::From(kernel).Set(index, {[=](cl_kernel inner) {
                             return Pocl().clSetKernelArgSVMPointer(inner, index, pointer);
                           }});
}

// All shared virtual memory is always within reach.
void SetExecInfo(cl_kernel, cl_kernel_exec_info, size_t, const void*) {}

void GetKernelInfo(cl_kernel kernel, cl_uint name, size_t capacity, void* value, size_t* size) {
  Try(Pocl().clGetKernelInfo(Kernel::From(kernel).inner.get(), name, capacity, value, size));
}

void GetArgumentInfo(cl_kernel kernel, cl_uint index, cl_uint name, size_t capacity, void* value,
                     size_t* size) {
  if (!Kernel::From(kernel).program->has_argument_info) Try(CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  Try(Pocl().clGetKernelArgInfo(Kernel::From(kernel).inner.get(), index, name, capacity, value,
                                size));
}

void GetGroupInfo(cl_kernel kernel, cl_device_id, cl_uint name, size_t capacity, void* value,
                  size_t* size) {
  if (name == CL_KERNEL_WORK_GROUP_SIZE)
    return Result{capacity, value, size}.Value<size_t>(kReportedGroupLimit);
  Try(Pocl().clGetKernelWorkGroupInfo(Kernel::From(kernel).inner.get(), ThePlatform().cpu, name,
                                      capacity, value, size));
}

struct Range {
  Range(const size_t* given, cl_uint dimensions)
      : sizes(given, given != nullptr ? given + dimensions : nullptr) {}

  const size_t* data() const { return sizes.empty() ? nullptr : sizes.data(); }
  size_t volume() const { return std::reduce(sizes.begin(), sizes.end(), 1UL, std::multiplies()); }

  std::vector<size_t> sizes;
};

void Launch(cl_command_queue queue, cl_kernel handle, cl_uint dimensions, const size_t* offsets,
            const size_t* globals, const size_t* locals, cl_uint count, const cl_event* waits,
            cl_event* event) {
  const Range offset(offsets, dimensions), global(globals, dimensions);
  Range local(locals, dimensions);
  if (local.volume() > TheSettings().habits.largest_group_run) Try(CL_INVALID_WORK_GROUP_SIZE);
  const std::shared_ptr<Kernel> kernel = Kernel::From(handle).self;
  const auto required =
      gpu::QueryValue<std::array<size_t, 3>>(Pocl().clGetKernelWorkGroupInfo, kernel->inner.get(),
                                             ThePlatform().cpu, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  if (locals == nullptr && required[0] != 0) local = Range(required.data(), dimensions);
  for (size_t axis = 0; axis < local.sizes.size(); ++axis) {
    if (global.sizes[axis] % local.sizes[axis] != 0) Try(CL_INVALID_WORK_GROUP_SIZE);
  }
  Enqueue call = {queue, count, waits, event};
  for (const auto& [index, argument] : kernel->arguments) {
    if (argument.memory != nullptr) call.Use(argument.memory->handle());
    if (argument.sampler != nullptr) call.kept.push_back(argument.sampler->self);
  }
  call.Submit(global.volume(), [=, arguments = kernel->arguments](cl_command_queue inner) {
    if (global.volume() == 0) return;
    const std::lock_guard lock(kernel->mutex);
    for (const auto& [index, argument] : arguments) Try(argument.set(kernel->inner.get()));
    Try(Pocl().clEnqueueNDRangeKernel(inner, kernel->inner.get(), dimensions, offset.data(),
                                      global.data(), local.data(), 0, nullptr, nullptr));
  });
}

void LaunchTask(cl_command_queue queue, cl_kernel kernel, cl_uint count, const cl_event* waits,
                cl_event* event) {
  const size_t one = 1;
  Launch(queue, kernel, 1, nullptr, &one, &one, count, waits, event);
}

}  // namespace

void AddKernelEntries(cl_icd_dispatch& table) {
  SIM_ENTRY(clCreateKernel, CreateKernel);
  SIM_ENTRY(clCreateKernelsInProgram, CreateKernels);
  SIM_ENTRY(clSetKernelArg, SetArgument);
  SIM_ENTRY(clSetKernelArgSVMPointer, SetSvmArgument);
  SIM_ENTRY(clSetKernelExecInfo, SetExecInfo);
  SIM_ENTRY(clGetKernelInfo, GetKernelInfo);
  SIM_ENTRY(clGetKernelArgInfo, GetArgumentInfo);
  SIM_ENTRY(clGetKernelWorkGroupInfo, GetGroupInfo);
  SIM_ENTRY(clEnqueueNDRangeKernel, Launch);
  SIM_ENTRY(clEnqueueTask, LaunchTask);
  SIM_ENTRY(clRetainKernel, Kernel::Retain);
  SIM_ENTRY(clReleaseKernel, Kernel::Release);
}

}  // namespace clutch::sim

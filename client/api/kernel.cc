#include "client/program/kernel.h"
#include "client/api/checks.h"

namespace clutch::client {
namespace {

cl_kernel CreateKernel(cl_program handle, const char* name) MAY_UNLOCK {
  Program& program = Program::From(handle);
  Require(name != nullptr, CL_INVALID_VALUE);
  return std::make_shared<Kernel>(program, program.FindKernel(name))->Retain();
}

void CreateKernelsInProgram(cl_program handle, cl_uint capacity, cl_kernel* kernels,
                            cl_uint* count) MAY_UNLOCK {
  Program& program = Program::From(handle);
  const auto& signatures = program.AllKernels();
  Require(kernels == nullptr || capacity >= signatures.size(), CL_INVALID_VALUE);
  if (count != nullptr) *count = signatures.size();
  if (kernels == nullptr) return;
  for (const auto& signature : signatures)
    *kernels++ = std::make_shared<Kernel>(program, signature)->Retain();
}

cl_kernel CloneKernel(cl_kernel kernel) { return Kernel::From(kernel).Clone()->Retain(); }

void SetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) MAY_UNLOCK {
  Kernel::From(kernel).SetArgument(index, size, value);
}

Kernel& KernelWithSvm(cl_kernel handle) {
  Kernel& kernel = Kernel::From(handle);
  Require(kernel.context->Largest<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES) != 0,
          CL_INVALID_OPERATION);
  return kernel;
}

void SetKernelArgSvmPointer(cl_kernel kernel, cl_uint index, const void* pointer) {
  KernelWithSvm(kernel).SetSvmArgument(index, pointer);
}

void SetKernelExecInfo(cl_kernel handle, cl_kernel_exec_info name, size_t size, const void* value) {
  Kernel& kernel = KernelWithSvm(handle);
  Require(value != nullptr || size == 0, CL_INVALID_VALUE);
  if (name == CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM) {
    Require(size == sizeof(cl_bool), CL_INVALID_VALUE);
    Require(*static_cast<const cl_bool*>(value) == CL_FALSE, CL_INVALID_OPERATION);
    return;
  }
  Require(name == CL_KERNEL_EXEC_INFO_SVM_PTRS && size % sizeof(void*) == 0, CL_INVALID_VALUE);
  const auto* pointers = static_cast<const void* const*>(value);
  kernel.svm_pointers.assign_range(std::span(pointers, size / sizeof(void*)));
}

void GetKernelInfo(cl_kernel handle, cl_kernel_info name, size_t capacity, void* value,
                   size_t* size) {
  const Kernel& kernel = Kernel::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_KERNEL_REFERENCE_COUNT:
      return result.Value<cl_uint>(kernel.references());
    case CL_KERNEL_CONTEXT:
      return result.Value<cl_context>(kernel.context->handle());
    case CL_KERNEL_PROGRAM:
      return result.Value<cl_program>(kernel.program->handle());
    default:
      return result.From(kernel.signature->info, name);
  }
}

void GetKernelArgInfo(cl_kernel handle, cl_uint index, cl_kernel_arg_info name, size_t capacity,
                      void* value, size_t* size) {
  const Kernel& kernel = Kernel::From(handle);
  Require(index < kernel.signature->parameters.size(), CL_INVALID_ARG_INDEX);
  Require(name >= CL_KERNEL_ARG_ADDRESS_QUALIFIER && name <= CL_KERNEL_ARG_NAME, CL_INVALID_VALUE);
  const InfoMap& info = kernel.signature->parameters[index].info;
  Require(kernel.program->shows_argument_info && info.contains(name),
          CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  InfoResult{capacity, value, size}.From(info, name);
}

// Null will do where the program has one device.
Device& DeviceOf(const Kernel& kernel, cl_device_id handle) {
  if (handle != nullptr) return Device::From(handle);
  Require(kernel.program->devices.size() == 1, CL_INVALID_DEVICE);
  return *kernel.program->devices.front();
}

void GetKernelWorkGroupInfo(cl_kernel handle, cl_device_id device, cl_kernel_work_group_info name,
                            size_t capacity, void* value, size_t* size) {
  const Kernel& kernel = Kernel::From(handle);
  const Signature::OnDevice& limits = kernel.On(DeviceOf(kernel, device), CL_INVALID_DEVICE);
  const InfoResult result = {capacity, value, size};
  if (name != CL_KERNEL_LOCAL_MEM_SIZE) return result.From(limits.info, name);
  result.Value<cl_ulong>(limits.local_bytes + kernel.LocalArgumentBytes());
}

void GetKernelSubGroupInfo(cl_kernel handle, cl_device_id device_handle,
                           cl_kernel_sub_group_info name, size_t input_size, const void* input,
                           size_t capacity, void* value, size_t* size) MAY_UNLOCK {
  const Kernel& kernel = Kernel::From(handle);
  const Device& device = kernel.context->OwnDevice(DeviceOf(kernel, device_handle).handle());
  Require(input_size <= sizeof(Sizes), CL_INVALID_VALUE);
  wire::Call request;
  wire::QuerySubGroups& query = *request.mutable_query_sub_groups();
  query.set_kernel(kernel.id);
  query.set_device(device.id);
  query.set_name(name);
  if (input != nullptr) query.set_input(input, input_size);
  query.set_result_size(capacity != 0 ? capacity : sizeof(Sizes));
  const wire::Answer answer = kernel.session.Call(request);
  const std::string& result = answer.sub_group_info();
  InfoResult{capacity, value, size}.Bytes(result.data(), result.size());
}

void EnqueueNdRange(cl_command_queue queue, cl_kernel handle, cl_uint dimensions,
                    const size_t* offset, const size_t* global, const size_t* local,
                    cl_uint wait_count, const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Kernel& kernel = Kernel::From(handle);
  Require(dimensions >= 1 && dimensions <= 3, CL_INVALID_WORK_DIMENSION);
  Require(global != nullptr || call.queue.device->version >= kEmptyLaunchVersion,
          CL_INVALID_GLOBAL_WORK_SIZE);
  WorkSizes sizes = {dimensions, {0, 1, 1}};
  if (global != nullptr) std::copy_n(global, dimensions, sizes.global.begin());
  if (local != nullptr) std::copy_n(local, dimensions, sizes.local.emplace(Sizes{1, 1, 1}).begin());
  if (offset != nullptr) std::copy_n(offset, dimensions, sizes.offset.emplace().begin());
  kernel.Launch(CL_COMMAND_NDRANGE_KERNEL, call.queue, sizes, call.Waits(), event);
}

void EnqueueTask(cl_command_queue queue, cl_kernel kernel, cl_uint wait_count,
                 const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Kernel::From(kernel).Launch(CL_COMMAND_TASK, call.queue, {.local = Sizes{1, 1, 1}}, call.Waits(),
                              event);
}

// The function belongs to the application, so it runs there, between a map and an unmap of each
// buffer.
void EnqueueNativeKernel(cl_command_queue queue, void(CL_CALLBACK* function)(void*),
                         void* arguments, size_t bytes, cl_uint count, const cl_mem* handles,
                         const void** locations, cl_uint wait_count, const cl_event* waits,
                         cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Require(function != nullptr && (arguments == nullptr) == (bytes == 0) &&
              (count == 0 || arguments != nullptr) && (count == 0) == (handles == nullptr) &&
              (count == 0) == (locations == nullptr),
          CL_INVALID_VALUE);
  Require(call.queue.device->info.Get<cl_bitfield>(CL_DEVICE_EXECUTION_CAPABILITIES) &
              CL_EXEC_NATIVE_KERNEL,
          CL_INVALID_OPERATION);
  const auto* original = static_cast<const char*>(arguments);
  std::vector<char> copy(original, original + bytes);
  std::vector<std::shared_ptr<Memory>> buffers;
  for (cl_uint i = 0; i < count; ++i) {
    const auto at = static_cast<size_t>(static_cast<const char*>(locations[i]) - original);
    Require(at < bytes && bytes - at >= sizeof(void*), CL_INVALID_VALUE);
    void* pointer = handles[i] != nullptr
                        ? buffers.emplace_back(call.Buffer(handles[i]).Share())->MapBase()
                        : nullptr;
    std::memcpy(&copy[at], &pointer, sizeof pointer);
  }

  WaitList previous = call.Waits();
  const auto then = [&](std::shared_ptr<Command> command, cl_event* result = nullptr) MAY_UNLOCK {
    call.queue.Enqueue(command, previous, false, result);
    previous = {std::move(command)};
  };
  const auto move = [&](Direction direction) MAY_UNLOCK {
    for (const auto& buffer : buffers) {
      then(Transfer::ForMap(CL_COMMAND_NATIVE_KERNEL, direction, *buffer,
                            {{}, {buffer->size, 1, 1}}, true));
    }
  };
  move(Direction::kDownload);
  const auto run = std::make_shared<HostCommand>(
      CL_COMMAND_NATIVE_KERNEL,
      [function, copy]() mutable { function(copy.empty() ? nullptr : copy.data()); });
  cl_event timed = nullptr;
  then(run, &timed);
  run->Release();
  move(Direction::kUpload);
  const auto end = std::make_shared<Marker>(CL_COMMAND_NATIVE_KERNEL);
  end->TimeFrom(run);
  then(end, event);
}

}  // namespace

void AddKernelEntries(cl_icd_dispatch& table) {
  table.clCreateKernel = kEntry<CreateKernel>;
  table.clCreateKernelsInProgram = kEntry<CreateKernelsInProgram>;
  table.clCloneKernel = kEntry<CloneKernel>;
  table.clRetainKernel = kEntry<RetainObject<Kernel>>;
  table.clReleaseKernel = kEntry<ReleaseObject<Kernel>>;
  table.clSetKernelArg = kEntry<SetKernelArg>;
  table.clSetKernelArgSVMPointer = kEntry<SetKernelArgSvmPointer>;
  table.clSetKernelExecInfo = kEntry<SetKernelExecInfo>;
  table.clGetKernelInfo = kEntry<GetKernelInfo>;
  table.clGetKernelArgInfo = kEntry<GetKernelArgInfo>;
  table.clGetKernelWorkGroupInfo = kEntry<GetKernelWorkGroupInfo>;
  table.clGetKernelSubGroupInfo = kEntry<GetKernelSubGroupInfo>;
  table.clGetKernelSubGroupInfoKHR = kEntry<GetKernelSubGroupInfo>;
  table.clEnqueueNDRangeKernel = kEntry<EnqueueNdRange>;
  table.clEnqueueTask = kEntry<EnqueueTask>;
  table.clEnqueueNativeKernel = kEntry<EnqueueNativeKernel>;
}

}  // namespace clutch::client

// Launches and their arguments.
#include <bit>

#include "daemon/worker/execution/commands.h"

namespace clutch::worker {
namespace {

absl::Status SetArgument(const wire::Argument& argument, Kernel& kernel, const Objects& objects) {
  using Kind = wire::Parameter;
  const uint32_t index = argument.index();
  if (index >= kernel.parameters.size()) return Malformed("a kernel has no such parameter");
  kernel.memories.erase(index);
  const wire::Parameter::Kind kind = kernel.parameters[index];
  const cl_icd_dispatch& api = kernel.handle.api();
  const auto set = [&](size_t size, const void* value) {
    return SetInDriver(kernel, index, size, value);
  };
  if (argument.has_data() && kind == Kind::VALUE) {
    return set(argument.data().size(), argument.data().data());
  }
  if (argument.has_local_size() && kind == Kind::LOCAL) return set(argument.local_size(), nullptr);
  if (argument.has_sampler() && kind == Kind::SAMPLER) {
    ASSIGN_OR_RETURN(const auto sampler, objects.Get<Sampler>(argument.sampler()));
    kernel.samplers[index] = sampler;
    return set(sizeof(void*), sampler->handle.out());
  }
  if (kind == Kind::BUFFER) {
    if (argument.has_memory() && argument.memory() == 0) return set(sizeof(void*), nullptr);
    if (argument.has_svm_address() && kernel.context->version >= 200) {
      return gpu::Check(api.clSetKernelArgSVMPointer(kernel.handle.get(), index,
                                                     std::bit_cast<void*>(argument.svm_address())),
                        "clSetKernelArgSVMPointer");
    }
  }
  if (argument.has_memory() &&
      (kind == Kind::BUFFER || kind == Kind::IMAGE || kind == Kind::PIPE)) {
    ASSIGN_OR_RETURN(const auto memory, objects.GetMemory(argument.memory(), *kernel.context));
    if (std::holds_alternative<wire::CreateBuffer>(memory->record) == (kind == Kind::BUFFER)) {
      kernel.memories[index] = memory;
      return memory->handle ? set(sizeof(void*), memory->handle.out()) : absl::OkStatus();
    }
  }
  return Malformed("an argument is not of its parameter's kind");
}

}  // namespace

absl::Status Handle(const wire::TryArgument& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto kernel, scope.objects.Get<Kernel>(request.kernel()));
  const wire::Argument& argument = request.argument();
  if (!argument.has_local_size()) return SetArgument(argument, *kernel, scope.objects);
  if (argument.local_size() > sizeof(cl_mem)) return Malformed("a null argument is too large");
  return SetInDriver(*kernel, argument.index(), argument.local_size(), nullptr);
}

absl::Status SetArguments(const google::protobuf::RepeatedPtrField<wire::Argument>& arguments,
                          Kernel& kernel, const Objects& objects) {
  kernel.arguments.resize(kernel.parameters.size());
  for (const wire::Argument& argument : arguments) {
    absl::Status status = SetArgument(argument, kernel, objects);
    if (status.ok()) {
      kernel.refused.erase(argument.index());
    } else if (gpu::ClCode(status)) {
      kernel.refused[argument.index()] = std::move(status);
    } else {
      return status;
    }
    // Merging keeps the old value's storage.
    kernel.arguments[argument.index()].MergeFrom(argument);
  }
  return absl::OkStatus();
}

absl::Status Enqueue(const wire::Launch& launch, Kernel& kernel, const Objects& objects,
                     Submission& submission) {
  const int dimensions = launch.global_size();
  const auto fits = [&](int count) { return count == 0 || count == dimensions; };
  if (dimensions < 1 || dimensions > 3 || !fits(launch.local_size()) ||
      !fits(launch.offset_size()) || kernel.context.get() != &submission.context) {
    return Malformed("a launch has impossible dimensions or the wrong context");
  }
  RETURN_IF_ERROR(SetArguments(launch.arguments(), kernel, objects));
  if (!kernel.refused.empty()) return kernel.refused.begin()->second;
  for (const auto& [index, sampler] : kernel.samplers) {
    if (sampler.expired()) return Malformed("a launch uses a released argument");
  }
  std::vector<gpu::Memory> brief_handles;
  for (const auto& [index, bound] : kernel.memories) {
    const std::shared_ptr<Memory> memory = bound.lock();
    if (!memory) return Malformed("a launch uses a released argument");
    RETURN_IF_ERROR(submission.Use(*memory));
    if (memory->handle) continue;
    ASSIGN_OR_RETURN(brief_handles.emplace_back(), memory->MakeHandle());
    RETURN_IF_ERROR(SetInDriver(kernel, index, sizeof(cl_mem), brief_handles.back().out()));
  }
  if (!launch.svm_addresses().empty() && submission.context.version >= 200) {
    RETURN_IF_ERROR(gpu::Check(
        submission.api.clSetKernelExecInfo(kernel.handle.get(), CL_KERNEL_EXEC_INFO_SVM_PTRS,
                                           launch.svm_addresses_size() * sizeof(void*),
                                           launch.svm_addresses().data()),
        "clSetKernelExecInfo"));
  }
  const auto or_null = [](const auto& sizes) { return sizes.empty() ? nullptr : sizes.data(); };
  return submission.Enqueue("clEnqueueNDRangeKernel", submission.api.clEnqueueNDRangeKernel,
                            kernel.handle.get(), dimensions, or_null(launch.offset()),
                            launch.global().data(), or_null(launch.local()));
}

}  // namespace clutch::worker

#include "daemon/worker/execution/commands.h"

#include <array>
#include <bit>

#include "proto/protocol.h"

namespace clutch::worker {
namespace {

using Sizes = std::array<size_t, 3>;

Sizes ToSizes(const wire::Triple& triple) { return {triple.x(), triple.y(), triple.z()}; }

absl::Status Malformed(const char* what) { return absl::InvalidArgumentError(what); }

// A box in a memory object.
struct Side {
  std::shared_ptr<Memory> memory;
  Sizes origin;
  size_t row_pitch;
  size_t slice_pitch;

  cl_mem handle() const { return memory->handle.get(); }
  bool is_image() const { return memory->pixel_bytes != 0; }
  // Whether it is one run of a buffer's bytes, which starts at origin[0].
  bool is_run(const Sizes& extent) const {
    return !is_image() && extent[1] == 1 && extent[2] == 1 && origin[1] == 0 && origin[2] == 0;
  }
};

// The memory object, with a handle, for this command.
absl::StatusOr<std::shared_ptr<Memory>> Use(uint64_t id, const Objects& objects,
                                            Submission& submission) {
  ASSIGN_OR_RETURN(std::shared_ptr<Memory> memory, objects.GetMemory(id, submission.context));
  RETURN_IF_ERROR(submission.Use(*memory));
  return WithHandle(std::move(memory));
}

// Drivers add and multiply these without looking for overflow.
absl::StatusOr<Side> Resolve(const wire::Corner& corner, const Sizes& extent,
                             const Objects& objects, Submission& submission) {
  Side side = {nullptr, ToSizes(corner.origin()), corner.row_pitch(), corner.slice_pitch()};
  ASSIGN_OR_RETURN(side.memory, Use(corner.memory(), objects, submission));
  const Sizes pitches = {1, side.row_pitch, side.slice_pitch};
  size_t last_byte = 0;
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    size_t last = 0;
    if (extent[axis] == 0 || __builtin_add_overflow(side.origin[axis], extent[axis] - 1, &last) ||
        last >= side.memory->bytes || __builtin_mul_overflow(last, pitches[axis], &last) ||
        __builtin_add_overflow(last_byte, last, &last_byte) ||
        (!side.is_image() && last_byte >= side.memory->bytes)) {
      return Malformed("a box lies outside its memory object");
    }
  }
  return side;
}

absl::Status SetInDriver(const Kernel& kernel, uint32_t index, size_t size, const void* value) {
  return gpu::Check(kernel.handle.api().clSetKernelArg(kernel.handle.get(), index, size, value),
                    "clSetKernelArg");
}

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
    if ((memory->pixel_bytes != 0) == (kind == Kind::IMAGE)) {
      kernel.memories[index] = memory;
      return memory->handle ? set(sizeof(void*), memory->handle.out()) : absl::OkStatus();
    }
  }
  return Malformed("an argument is not of its parameter's kind");
}

}  // namespace

absl::Status Enqueue(const wire::Launch& launch, Kernel& kernel, const Objects& objects,
                     Submission& submission) {
  const int dimensions = launch.global_size();
  const auto fits = [&](int count) { return count == 0 || count == dimensions; };
  if (dimensions < 1 || dimensions > 3 || !fits(launch.local_size()) ||
      !fits(launch.offset_size()) || kernel.context.get() != &submission.context) {
    return Malformed("a launch has impossible dimensions or the wrong context");
  }
  for (const wire::Argument& argument : launch.arguments()) {
    absl::Status status = SetArgument(argument, kernel, objects);
    if (status.ok()) {
      kernel.refused.erase(argument.index());
    } else if (gpu::ClCode(status)) {
      kernel.refused[argument.index()] = std::move(status);
    } else {
      return status;
    }
  }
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

absl::Status Enqueue(const wire::Transfer& transfer, std::span<const char> payload,
                     const Objects& objects, Accounts& accounts, Submission& submission) {
  const Sizes extent = ToSizes(transfer.extent());
  ASSIGN_OR_RETURN(const Side device, Resolve(transfer.device(), extent, objects, submission));
  Command& command = submission.command;
  ASSIGN_OR_RETURN(command.region, objects.Get<Region>(transfer.host().id()));
  const Mapping& pages = command.region->pages;
  size_t bytes = std::max<size_t>(device.memory->pixel_bytes, 1);
  for (const size_t count : extent) {
    if (__builtin_mul_overflow(bytes, count, &bytes))
      return Malformed("a transfer's size overflows");
  }
  const bool upload = transfer.upload();
  if (bytes > pages.size() || transfer.host().offset() > pages.size() - bytes ||
      (transfer.streamed() && (upload ? payload.size() != bytes : bytes > kMaxPayloadBytes))) {
    return Malformed("a transfer does not fit its region or payload");
  }
  char* host = pages.data() + transfer.host().offset();
  if (transfer.streamed() && upload) std::memcpy(host, payload.data(), bytes);
  if (transfer.streamed() && !upload) command.download = {host, bytes};
  if (const wire::Digest& theirs = transfer.client_digest(); transfer.has_client_digest())
    command.client_digest = {theirs.seed(), theirs.low(), theirs.high()};
  (upload ? accounts.bytes_to_device : accounts.bytes_from_device) += bytes;

  const cl_icd_dispatch& api = submission.api;
  const auto move = [&](auto write, auto read, auto... arguments) {
    return upload
               ? submission.Enqueue("a write", write, device.handle(), CL_FALSE, arguments..., host)
               : submission.Enqueue("a read", read, device.handle(), CL_FALSE, arguments..., host);
  };
  if (device.is_image()) {
    return move(api.clEnqueueWriteImage, api.clEnqueueReadImage, device.origin.data(),
                extent.data(), 0, 0);
  }
  if (device.is_run(extent)) {
    return move(api.clEnqueueWriteBuffer, api.clEnqueueReadBuffer, device.origin[0], bytes);
  }
  static constexpr Sizes kStart = {};
  return move(api.clEnqueueWriteBufferRect, api.clEnqueueReadBufferRect, device.origin.data(),
              kStart.data(), extent.data(), device.row_pitch, device.slice_pitch, 0, 0);
}

absl::Status Enqueue(const wire::Copy& copy, const Objects& objects, Submission& submission) {
  const Sizes extent = ToSizes(copy.extent());
  ASSIGN_OR_RETURN(const Side from, Resolve(copy.from(), extent, objects, submission));
  ASSIGN_OR_RETURN(const Side to, Resolve(copy.to(), extent, objects, submission));
  const cl_icd_dispatch& api = submission.api;
  const auto enqueue = [&](auto function, auto... arguments) {
    return submission.Enqueue("a copy", function, from.handle(), to.handle(), arguments...);
  };
  if (from.is_image() && to.is_image()) {
    return enqueue(api.clEnqueueCopyImage, from.origin.data(), to.origin.data(), extent.data());
  }
  if (from.is_image()) {
    return enqueue(api.clEnqueueCopyImageToBuffer, from.origin.data(), extent.data(), to.origin[0]);
  }
  if (to.is_image()) {
    return enqueue(api.clEnqueueCopyBufferToImage, from.origin[0], to.origin.data(), extent.data());
  }
  if (from.is_run(extent) && to.is_run(extent)) {
    return enqueue(api.clEnqueueCopyBuffer, from.origin[0], to.origin[0], extent[0]);
  }
  return enqueue(api.clEnqueueCopyBufferRect, from.origin.data(), to.origin.data(), extent.data(),
                 from.row_pitch, from.slice_pitch, to.row_pitch, to.slice_pitch);
}

absl::Status Enqueue(const wire::Fill& fill, const Objects& objects, Submission& submission) {
  const Sizes extent = ToSizes(fill.extent());
  ASSIGN_OR_RETURN(const Side target, Resolve(fill.target(), extent, objects, submission));
  alignas(128) char pattern[128] = {};
  const size_t pattern_bytes = fill.pattern().copy(pattern, sizeof pattern);
  if (submission.context.version < 120) return gpu::Check(CL_INVALID_OPERATION, "a fill");
  if (target.is_image()) {
    return submission.Enqueue("clEnqueueFillImage", submission.api.clEnqueueFillImage,
                              target.handle(), pattern, target.origin.data(), extent.data());
  }
  return submission.Enqueue("clEnqueueFillBuffer", submission.api.clEnqueueFillBuffer,
                            target.handle(), pattern, pattern_bytes, target.origin[0], extent[0]);
}

absl::Status Enqueue(const wire::Migrate& migrate, const Objects& objects, Submission& submission) {
  std::vector<std::shared_ptr<Memory>> memories;
  std::vector<cl_mem> handles;
  for (const uint64_t id : migrate.memories()) {
    ASSIGN_OR_RETURN(memories.emplace_back(), Use(id, objects, submission));
    handles.push_back(memories.back()->handle.get());
  }
  if (submission.context.version < 120) return gpu::Check(CL_INVALID_OPERATION, "a migration");
  return submission.Enqueue("clEnqueueMigrateMemObjects", submission.api.clEnqueueMigrateMemObjects,
                            handles.size(), handles.data(), migrate.flags());
}

absl::Status EnqueueMarker(Submission& submission) {
  const bool needs_driver = submission.command.timed || !submission.waits.empty();
  return needs_driver ? submission.EnqueueMarker() : submission.inherited;
}

}  // namespace clutch::worker

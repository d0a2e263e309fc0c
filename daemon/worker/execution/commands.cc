#include "daemon/worker/execution/commands.h"

#include <array>

#include "daemon/worker/objects/clearing.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

using Sizes = std::array<size_t, 3>;

Sizes ToSizes(const wire::Triple& triple) { return {triple.x(), triple.y(), triple.z()}; }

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
absl::StatusOr<std::shared_ptr<Memory>> Use(std::shared_ptr<Memory> memory,
                                            Submission& submission) {
  RETURN_IF_ERROR(submission.Use(*memory));
  return WithHandle(std::move(memory));
}

// Drivers add and multiply these without looking for overflow.
absl::StatusOr<Side> Locate(const wire::Corner& corner, const Sizes& extent, const Objects& objects,
                            const Context& context) {
  Side side = {nullptr, ToSizes(corner.origin()), corner.row_pitch(), corner.slice_pitch()};
  ASSIGN_OR_RETURN(side.memory, objects.GetMemory(corner.memory(), context));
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

absl::StatusOr<Side> Resolve(const wire::Corner& corner, const Sizes& extent,
                             const Objects& objects, Submission& submission) {
  ASSIGN_OR_RETURN(Side side, Locate(corner, extent, objects, submission.context));
  ASSIGN_OR_RETURN(side.memory, Use(std::move(side.memory), submission));
  return side;
}

}  // namespace

absl::Status Enqueue(const wire::Transfer& transfer, std::span<const char> payload,
                     const Objects& objects, Accounts& accounts, Submission& submission) {
  const Sizes extent = ToSizes(transfer.extent());
  ASSIGN_OR_RETURN(Side device, Locate(transfer.device(), extent, objects, submission.context));
  Command& command = submission.command;
  ASSIGN_OR_RETURN(command.region, objects.Get<Region>(transfer.host().id()));
  const Mapping& pages = command.region->pages;
  size_t bytes = std::max<size_t>(device.memory->pixel_bytes, 1);
  for (const size_t count : extent) {
    if (__builtin_mul_overflow(bytes, count, &bytes))
      return Malformed("a transfer's size overflows");
  }
  const bool upload = transfer.upload();
  const bool has_payload = transfer.streamed() && upload && !command.region->staging_offset;
  if (bytes > pages.size() || transfer.host().offset() > pages.size() - bytes ||
      (transfer.streamed() && bytes > kMaxPayloadBytes) ||
      (has_payload && payload.size() != bytes)) {
    return Malformed("a transfer does not fit its region or payload");
  }
  char* host = pages.data() + transfer.host().offset();
  if (has_payload) std::memcpy(host, payload.data(), bytes);
  if (transfer.streamed() && !upload) command.download = {host, bytes};
  if (const wire::Digest& theirs = transfer.client_digest(); transfer.has_client_digest())
    command.client_digest = {theirs.seed(), theirs.low(), theirs.high()};
  (upload ? accounts.bytes_to_device : accounts.bytes_from_device) += bytes;
  if (device.memory->first_contents && upload && device.is_run(extent)) {
    RETURN_IF_ERROR(GatherFirstContents(*device.memory, device.origin[0], {host, bytes}));
    return EnqueueMarker(submission);
  }
  ASSIGN_OR_RETURN(device.memory, Use(std::move(device.memory), submission));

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
    ASSIGN_OR_RETURN(auto memory, objects.GetMemory(id, submission.context));
    ASSIGN_OR_RETURN(memories.emplace_back(), Use(std::move(memory), submission));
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

#include "daemon/worker/objects/clearing.h"

namespace clutch::worker {

absl::Status Clearing::Start(Context& context, cl_device_id device) {
  if (started) return absl::OkStatus();
  gpu::Queue& queue = context.clearing_queues[device];
  if (!queue) {
    ASSIGN_OR_RETURN(queue, gpu::CreateQueue(context.handle.get(), device));
  }
  const cl_ulong zero = 0;
  // In several fills: NVIDIA's driver does not finish a fill of many gigabytes.
  constexpr uint64_t kFillBytes = uint64_t{1} << 30;
  for (uint64_t offset = fills.size() * kFillBytes; offset < bytes; offset += kFillBytes) {
    const uint64_t size = std::min(kFillBytes, bytes - offset);
    gpu::Event cleared;
    RETURN_IF_ERROR(
        gpu::Check(queue.api().clEnqueueFillBuffer(queue.get(), buffer, &zero,
                                                   size % sizeof zero == 0 ? sizeof zero : 1,
                                                   offset, size, 0, nullptr, cleared.out()),
                   "clearing a buffer"));
    fills.push_back(std::move(cleared));
  }
  RETURN_IF_ERROR(gpu::Check(queue.api().clFlush(queue.get()), "clFlush"));
  started = true;
  return absl::OkStatus();
}

absl::StatusOr<bool> Clearing::Ended() const {
  bool ended = started;
  for (const gpu::Event& fill : fills) {
    ASSIGN_OR_RETURN(const cl_int status, gpu::StatusOf(fill));
    if (status < 0) return gpu::Check(status, "clearing new memory");
    ended &= status == CL_COMPLETE;
  }
  return ended;
}

absl::Status GatherFirstContents(Memory& memory, uint64_t offset, std::span<const char> part) {
  FirstContents& contents = *memory.first_contents;
  if (offset != contents.received || memory.clearing.use_count() != 1 || memory.clearing->started)
    return absl::InvalidArgumentError("a buffer was used before it had its first contents");
  std::ranges::copy(part, contents.pages.data() + offset);
  contents.received += part.size();
  if (contents.received < memory.bytes) return absl::OkStatus();
  const std::shared_ptr<FirstContents> complete = std::move(memory.first_contents);
  ASSIGN_OR_RETURN(memory.handle, memory.MakeHandle(complete->pages.data()));
  memory.clearing.reset();
  return absl::OkStatus();
}

}  // namespace clutch::worker

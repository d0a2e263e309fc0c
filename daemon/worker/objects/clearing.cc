#include "daemon/worker/objects/clearing.h"

namespace clutch::worker {

absl::Status Clearing::Start(Context& context, cl_device_id device) {
  if (started) return absl::OkStatus();
  gpu::Queue& queue = context.clearing_queues[device];
  if (!queue) {
    ASSIGN_OR_RETURN(queue, gpu::CreateQueue(context.handle.get(), device));
  }
  static constexpr cl_ulong kZero = 0;
  // In several fills: NVIDIA's driver does not finish a fill of many gigabytes.
  constexpr uint64_t kFillBytes = uint64_t{1} << 30;
  while (enqueued_bytes < bytes) {
    const uint64_t offset = enqueued_bytes;
    uint64_t size = std::min(kFillBytes, bytes - offset);
    // It also faults on a pattern of one byte past 2 GiB, so there the last few are written.
    const bool is_tail = offset != 0 && size < sizeof kZero;
    if (offset != 0 && !is_tail) size -= size % sizeof kZero;
    const size_t pattern_bytes = size % sizeof kZero == 0 ? sizeof kZero : 1;
    const cl_icd_dispatch& api = queue.api();
    gpu::Event cleared;
    RETURN_IF_ERROR(
        gpu::Check(is_tail ? api.clEnqueueWriteBuffer(queue.get(), buffer, CL_FALSE, offset, size,
                                                      &kZero, 0, nullptr, cleared.out())
                           : api.clEnqueueFillBuffer(queue.get(), buffer, &kZero, pattern_bytes,
                                                     offset, size, 0, nullptr, cleared.out()),
                   "clearing a buffer"));
    fills.push_back(std::move(cleared));
    enqueued_bytes += size;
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

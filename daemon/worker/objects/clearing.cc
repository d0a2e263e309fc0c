#include "daemon/worker/objects/clearing.h"

#include "daemon/worker/objects/clearing_steps.h"

namespace clutch::worker {
namespace {

cl_int Enqueue(ClearingStep step, const gpu::Queue& queue, cl_mem buffer, size_t offset,
               gpu::Event& event) {
  static constexpr char kZeros[ClearingStep::kWordBytes] = {};
  const auto enqueue = [&](auto function, auto... arguments) {
    return function(queue.get(), buffer, arguments..., 0, nullptr, event.out());
  };
  const cl_icd_dispatch& api = queue.api();
  if (step.kind == ClearingStep::Kind::kFill)
    return enqueue(api.clEnqueueFillBuffer, kZeros, step.pattern_bytes(), offset, step.bytes);
  if (step.kind == ClearingStep::Kind::kWrite)
    return enqueue(api.clEnqueueWriteBuffer, CL_FALSE, offset, step.bytes, kZeros);
  return enqueue(api.clEnqueueCopyBuffer, buffer, 0, offset, step.bytes);
}

}  // namespace

absl::Status Clearing::Start(Context& context, cl_device_id device) {
  if (started) return absl::OkStatus();
  ASSIGN_OR_RETURN(const gpu::Queue* queue, context.UpkeepQueue(device));
  while (enqueued_bytes < bytes) {
    const ClearingStep step = ClearingStep::At(enqueued_bytes, bytes);
    gpu::Event cleared;
    RETURN_IF_ERROR(
        gpu::Check(Enqueue(step, *queue, buffer, enqueued_bytes, cleared), "clearing a buffer"));
    steps.push_back(std::move(cleared));
    enqueued_bytes += step.bytes;
  }
  RETURN_IF_ERROR(gpu::Check(queue->api().clFlush(queue->get()), "clFlush"));
  started = true;
  return absl::OkStatus();
}

absl::StatusOr<bool> Clearing::Ended() const {
  bool ended = started;
  for (const gpu::Event& step : steps) {
    ASSIGN_OR_RETURN(const cl_int status, gpu::StatusOf(step));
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

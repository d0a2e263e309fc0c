#include "daemon/worker/execution/submission.h"

#include "daemon/worker/objects/clearing.h"
#include "proto/base/status_macros.h"

namespace clutch::worker {

absl::Status Submission::Use(Memory& memory) {
  if (memory.root().swapped) return context.swap_refusal;
  if (!memory.clearing) return absl::OkStatus();
  RETURN_IF_ERROR(memory.clearing->Start(context, device));
  ASSIGN_OR_RETURN(const bool ended, memory.clearing->Ended());
  if (ended) {
    memory.clearing.reset();
    return absl::OkStatus();
  }
  for (const gpu::Event& step : memory.clearing->steps) waits.push_back(step.get());
  command.clearings.push_back(memory.clearing);
  return absl::OkStatus();
}

absl::Status Submission::EnqueueMarker() {
  if (context.version >= 120) return Enqueue("clEnqueueMarker", api.clEnqueueMarkerWithWaitList);
  RETURN_IF_ERROR(inherited);
  if (!waits.empty()) {
    RETURN_IF_ERROR(gpu::Check(api.clEnqueueWaitForEvents(queue, waits.size(), waits.data()),
                               "clEnqueueWaitForEvents"));
  }
  return gpu::Check(api.clEnqueueMarker(queue, command.event.out()), "clEnqueueMarker");
}

}  // namespace clutch::worker

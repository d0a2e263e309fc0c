#include "daemon/worker/execution/lane.h"

namespace clutch::worker {
namespace {

constexpr size_t kMaxSpareQueues = 2;

auto& SpareQueuesFor(const Lane& lane) {
  return lane.context->spare_queues[{lane.device->handle, lane.profiling}];
}

}  // namespace

void KeepQueue(Lane& lane) {
  auto& spares = SpareQueuesFor(lane);
  if (lane.owns_queue && lane.queue.use_count() == 1 && lane.running.empty() &&
      lane.failed.error == CL_SUCCESS && spares.size() < kMaxSpareQueues)
    spares.push_back(std::move(lane.queue));
}

Created<Lane> Create(const wire::CreateLane& request, Scope& scope) {
  auto lane = std::make_shared<Lane>();
  lane->id = request.id();
  ASSIGN_OR_RETURN(lane->context, scope.objects.Get<Context>(request.context()));
  ASSIGN_OR_RETURN(lane->device, lane->context->FindDevice(request.device()));
  lane->profiling = request.profiling();
  if (auto& spares = SpareQueuesFor(*lane); !spares.empty()) {
    lane->queue = std::move(spares.back());
    spares.pop_back();
    return lane;
  }
  auto queue = gpu::CreateQueue(lane->context->handle.get(), lane->device->handle,
                                request.profiling() ? CL_QUEUE_PROFILING_ENABLE : 0);
  if (queue.ok()) {
    lane->queue = std::make_shared<gpu::Queue>(*std::move(queue));
    return lane;
  }
  // A client that does not wait for the verdict has commands for the lane on their way.
  if (scope.answered) return queue.status();
  lane->owns_queue = false;
  if (request.sibling() != 0) {
    ASSIGN_OR_RETURN(const auto sibling, scope.objects.Get<Lane>(request.sibling()));
    if (sibling->context == lane->context) lane->queue = sibling->queue;
  }
  if (!lane->queue) lane->refusal = queue.status();
  return lane;
}

}  // namespace clutch::worker

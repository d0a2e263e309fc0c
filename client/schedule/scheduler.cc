#include "client/schedule/scheduler.h"

#include "client/schedule/command.h"
#include "proto/base/text.h"

namespace clutch::client {

void Scheduler::Settle() {
  if (graph.Run()) session_.reactor().WakeWaiters();
  session_.reactor().WakeBackgroundIfNeeded();
}

void Scheduler::AddAndWait(std::shared_ptr<Node> node, absl::FunctionRef<bool()> done,
                           const void* group) {
  session_.reactor().Wait(done, group, [&] {
    graph.Add(std::move(node));
    if (graph.Run()) session_.reactor().WakeWaiters();
  });
}

bool Scheduler::HasRoomOrWake(size_t payload_bytes, const std::shared_ptr<Node>& node) {
  if (session_.HasRoom(payload_bytes)) return true;
  need_room_.push_back(node);
  session_.NotifyOfRoom();
  return false;
}

bool Scheduler::OnProgress(const wire::Progress& progress, std::span<const char> payload) {
  const auto lane = lanes.find(progress.lane());
  if (lane == lanes.end()) return false;
  if (!progress.cause().empty()) {
    lane->second->context->Announce(progress.cause());
    PrintLine("clutch", absl::StrCat(session_.name(), ": ", progress.cause()));
  }
  return lane->second->Retire(progress, payload);
}

void Scheduler::OnRoom() {
  for (const auto& node : std::exchange(need_room_, {})) graph.Wake(*node);
}

void Scheduler::OnLost() {
  need_room_.clear();
  for (const auto& [id, lane] : lanes) lane->FailAll(CL_OUT_OF_RESOURCES);
  for (const auto& node : graph.unfinished()) graph.Fail(*node, CL_OUT_OF_RESOURCES);
}

Load Scheduler::load() const {
  const size_t unfinished = graph.unfinished().size();
  // What is unsent may be waiting for what is sent.
  return {unfinished, watchers_ > 0 || (graph.unsent() != 0 && graph.unsent() != unfinished)};
}

void Scheduler::Describe(wire::ClientState& state) const {
  state.set_bytes_written_in_place(bytes_written_in_place);
  state.set_bytes_read_in_place(bytes_read_in_place);
  if (graph.unsent() != 0) Command::DescribeUnsent(graph, state);
}

}  // namespace clutch::client

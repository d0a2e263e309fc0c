#include "client/schedule/order.h"

#include "client/schedule/command.h"

namespace clutch::client {

void Order::Admit(Command& command, const WaitList& waits) {
  Queue& queue = *command.queue();
  OfQueue& own = queue.order;
  const cl_command_type type = command.type();
  const bool only_orders =
      type == CL_COMMAND_BARRIER || type == CL_COMMAND_MARKER || type == kFinish;
  command.place = {next_sequence_++, queue.in_order() || type == CL_COMMAND_BARRIER,
                   queue.in_order() || (only_orders && waits.empty())};
  ++unfinished_;

  Graph& graph = command.scheduler().graph;
  for (const auto& awaited : waits) graph.Depend(command, *awaited, Edge::kAwaited);
  for (Command* earlier : {early_write_, own.barrier_}) {
    if (earlier != nullptr) graph.Depend(command, *earlier, Edge::kImplied);
  }
  if (command.place.is_barrier) own.barrier_ = &command;
  if (queue.in_order()) return;
  if (command.place.covers_queue) {
    for (Command* earlier : own.frontier_) graph.Depend(command, *earlier, Edge::kImplied);
    own.frontier_.clear();
  }
  own.frontier_.insert(&command);
}

void Order::Retire(const Command& command) {
  OfQueue& own = command.queue()->order;
  --unfinished_;
  if (command.place.first_behind) --unfinished_early_;
  if (early_write_ == &command) early_write_ = nullptr;
  if (own.barrier_ == &command) own.barrier_ = nullptr;
  if (!command.queue()->in_order()) own.frontier_.erase(&command);
}

bool Order::MayReturnEarly(const Command& command) const {
  return command.is_hidden_write() && command.error() == 0 &&
         (early_write_ == nullptr || early_write_->place.first_behind <= command.place.sequence) &&
         (unfinished_ == unfinished_early_ + 1 || command.brings_first_contents());
}

void Order::NoteEarlyReturn(Command& command) {
  command.place.first_behind = next_sequence_;
  early_write_ = &command;
  ++unfinished_early_;
}

std::shared_ptr<Queue> Order::SetupQueue(Context& context) {
  std::shared_ptr<Queue> queue = setup_queue_.lock();
  if (!queue) setup_queue_ = queue = std::make_shared<Queue>(context, *context.devices.front(), 0);
  return queue;
}

bool Order::MayUse(const Command& command, std::span<const char> host) const {
  return command.unfinished_dependencies() == 0 || !heap_.downloads.MayOverlap(host);
}

bool Order::MayCopy(const Command& command, std::span<const char> host) const {
  return command.unfinished_dependencies() == 0 ||
         (!heap_.downloads.MayOverlap(host) && !heap_.device_visible.MayOverlap(host));
}

}  // namespace clutch::client

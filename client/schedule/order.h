// The order of a context's commands. Every edge of the graph comes from here.
//
// Invariants:
//  1. A command is behind its wait list, and behind its queue's latest barrier. In an in-order
//     queue, every command is a barrier.
//  2. A blocking write may return once its bytes are out of the application's memory, but only if
//     no program can tell: its target cannot be seen without a command, and every other command
//     that could use the target is behind it. So all later commands of the context are.
//  3. The driver's order does not cover this process's memory. A command that reads or writes
//     there starts only when no command before it can still change or use those bytes.
#pragma once

#include <memory>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "client/memory/heap.h"

namespace clutch::client {

class Command;
class Queue;

// An application's wait list, checked. Another thread may release the events during the call.
using WaitList = absl::InlinedVector<std::shared_ptr<Command>, 4>;

class Order {
 public:
  // Where a command stands.
  struct Place {
    // Grows with each command of the context.
    uint64_t sequence = 0;
    // All later commands of its queue are behind it.
    bool is_barrier = false;
    // It is behind all earlier commands of its queue.
    bool covers_queue = false;
    // If it returned early: all commands from this one on are behind it.
    std::optional<uint64_t> first_behind;
  };

  class OfQueue {
   public:
    bool empty() const { return barrier_ == nullptr && frontier_.empty(); }

   private:
    friend class Order;

    Command* barrier_ = nullptr;
    // Out of order: once these have finished, all have.
    absl::flat_hash_set<Command*> frontier_;
  };

  explicit Order(Context& context) : heap_(Heap::Of(context)) {}

  // Each command is admitted before it is added to the graph, and retired when it finishes.
  void Admit(Command& command, const WaitList& waits);
  void Retire(const Command& command);

  // For a blocking command with no event.
  bool MayReturnEarly(const Command& command) const;
  void NoteEarlyReturn(Command& command);
  // For the first contents of new objects, which no other command can be using.
  std::shared_ptr<Queue> SetupQueue(Context& context);

  // Whether the command may now let the device use this memory, or itself copy to or from it.
  bool MayUse(const Command& command, std::span<const char> host) const;
  bool MayCopy(const Command& command, std::span<const char> host) const;

 private:
  const Heap& heap_;
  uint64_t next_sequence_ = 1;
  size_t unfinished_ = 0;
  size_t unfinished_early_ = 0;
  // The latest of those, which is behind the others.
  Command* early_write_ = nullptr;
  // It lives while it has commands.
  std::weak_ptr<Queue> setup_queue_;
};

}  // namespace clutch::client

#pragma once

#include "client/memory/box.h"
#include "client/memory/heap.h"
#include "client/schedule/scheduler.h"

namespace clutch::client {

class Command;

// One request of a command that the worker has not reported yet.
struct PendingRequest {
  Command* command = nullptr;
  Block staging;
  Chunk chunk;
};

// One of the worker's in-order queues.
class Lane : public ContextMember {
 public:
  explicit Lane(Context& context) : ContextMember(context), scheduler_(Scheduler::Of(session)) {}
  ~Lane() { scheduler_.lanes.erase(id); }

  // Gives it an id, and returns the call that makes it in the worker.
  wire::Call Create(const Device& device, bool profiling, uint64_t sibling);

  size_t depth() const { return pending_.size(); }
  uint64_t last_serial() const { return completed_ + pending_.size(); }
  bool Reached(uint64_t serial) const { return serial <= completed_; }

  void Push(PendingRequest pending) { pending_.push_back(std::move(pending)); }
  // False if the report makes no sense.
  bool Retire(const wire::Progress& progress, std::span<const char> payload);
  void FailAll(cl_int error);

 private:
  Scheduler& scheduler_;
  uint64_t completed_ = 0;
  std::deque<PendingRequest> pending_;
};

}  // namespace clutch::client

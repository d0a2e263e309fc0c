// Each queue is a thread that runs its commands in order, once they have been flushed. Seeded
// delays, longest before writes, let whatever is not ordered behind a command overtake it.
#pragma once

#include "tests/sim_gpu/objects.h"

namespace clutch::sim {

// The queue and the last three parameters of a clEnqueue call.
struct Enqueue {
  // Runs on the queue's thread, with a queue of PoCL's that is finished afterwards.
  using Work = std::function<void(cl_command_queue)>;

  // Makes the memory resident, and keeps it until the command has ended.
  Memory& Use(cl_mem handle);
  void Submit(size_t size, Work work, bool blocking = false);

  cl_command_queue queue;
  cl_uint wait_count;
  const cl_event* waits;
  cl_event* event;
  std::vector<std::shared_ptr<void>> kept = {};
};

}  // namespace clutch::sim

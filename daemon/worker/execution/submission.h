// What a command's handler passes on to the driver.
#pragma once

#include "daemon/worker/execution/lane.h"

namespace clutch::worker {

struct Submission {
  // Puts the command behind the clearing of the memory, and fails if that has failed.
  absl::Status Use(Memory& memory);

  // Calls a clEnqueue function with the queue, these arguments and the events.
  template <typename Function, typename... Arguments>
  absl::Status Enqueue(const char* name, Function function, Arguments... arguments) {
    if (!inherited.ok()) return inherited;
    if (function == nullptr) return gpu::Check(CL_INVALID_OPERATION, name);
    return gpu::Check(
        function(queue, arguments..., waits.size(), waits.empty() ? nullptr : waits.data(),
                 command.shares_next_event ? nullptr : command.event.out()),
        name);
  }
  absl::Status EnqueueMarker();

  const cl_icd_dispatch& api;
  cl_command_queue queue;
  Context& context;
  cl_device_id device;
  Command& command;
  absl::InlinedVector<cl_event, 4> waits;
  // Of what the command follows. Its handler still runs, since a launch brings arguments that last.
  absl::Status inherited;
};

}  // namespace clutch::worker

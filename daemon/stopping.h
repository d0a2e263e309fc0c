// Ends the jobs, or leaves them to the next daemon, once a signal has said to stop.
#pragma once

#include "daemon/rpc/services.h"

namespace clutch::daemon {

// `is_hurried` waits that long at most, and says whether another such signal has come. The table is
// empty afterwards, unless a worker is stuck in its driver.
void StopJobs(const Core& core, std::chrono::milliseconds drain_time,
              const std::function<bool(std::chrono::milliseconds)>& is_hurried);

}  // namespace clutch::daemon

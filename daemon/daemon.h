// Puts the daemon's parts together and runs them until a signal says to stop.
#pragma once

#include "absl/status/status.h"
#include "daemon/options.h"

namespace clutch::daemon {

// `arguments` are the program's own, for a restart.
absl::Status Run(const Options& options, char** arguments);

}  // namespace clutch::daemon

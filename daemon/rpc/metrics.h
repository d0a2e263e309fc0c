// Prometheus metrics over HTTP.
#pragma once

#include "daemon/jobs/waiting_line.h"

namespace clutch::daemon {

// Serves /metrics at HOST:PORT for as long as the result lives.
absl::StatusOr<std::shared_ptr<void>> ServeMetrics(const std::string& address,
                                                   const Settings& settings, Hardware& hardware,
                                                   const JobTable& jobs, const WaitingLine& line);

}  // namespace clutch::daemon

// The two gRPC services. Each listener has its own, which identify callers its way.
#pragma once

#include <grpcpp/impl/service_type.h>

#include "daemon/auth/authority.h"
#include "daemon/jobs/mover.h"
#include "daemon/jobs/waiting_line.h"

namespace clutch::daemon {

struct Core {
  const Settings& settings;
  Hardware& hardware;
  JobTable& jobs;
  Placement& placement;
  WaitingLine& line;
  Mover& mover;
  Authority& authority;
  // Starts warming a worker for a tenant that is likely to open a job.
  std::function<void(const std::string&)> expect_tenant;
  // Tries the installed version, which then takes over.
  std::function<absl::Status(const Watcher&)> restart;
  uint64_t restarts = 0;
};

std::unique_ptr<grpc::Service> NewJobsService(const Core& core, Identify identify);
std::unique_ptr<grpc::Service> NewAdminService(const Core& core, Identify identify);

// The two calls that the companion socket takes too.
absl::StatusOr<wire::Catalog> DescribeFor(const Caller& caller,
                                          const wire::DescribeRequest& request, const Core& core);
absl::StatusOr<std::shared_ptr<Job>> OpenFor(const Caller& caller, const wire::OpenRequest& request,
                                             const Fd* connection, const Core& core);

// For a stream of either kind to attach to.
absl::StatusOr<std::shared_ptr<Job>> JobFor(const Caller& caller, const std::string& ticket,
                                            const Core& core);

// The devices, with what their jobs use where a card cannot say.
wire::DeviceList DescribeDevices(const Settings& settings, Hardware& hardware,
                                 const JobTable& jobs);

}  // namespace clutch::daemon

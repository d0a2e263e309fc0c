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
  Records& records;
  // Starts warming a worker for a caller that is likely to open a job.
  std::function<void(const Account&)> expect_job;
  std::function<std::vector<std::string>()> review_settings;
  // Tries the installed version, which then takes over.
  std::function<absl::Status(const Watcher&)> restart;
  uint64_t restarts = 0;
  // Where other machines may reach it. Empty if there is no TLS port.
  std::function<std::string()> public_address;
  // Set for a pod's own socket.
  std::optional<wire::PodShare> pod_share;

  // Of a unix socket.
  Caller CallerOn(int connection) const {
    return pod_share ? PodCaller(connection, *pod_share) : LocalCaller(connection, *settings.Get());
  }
  // For limits on connections. A pod can have as many user ids as it likes.
  uid_t LimitedAs(uid_t uid) const { return pod_share ? 0 : uid; }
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

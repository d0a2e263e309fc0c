// The CLI's connections to daemons.
#pragma once

#include "proto/admin.grpc.pb.h"
#include "proto/dial/servers.h"

namespace clutch::cli {

struct AdminClient {
  static constexpr std::chrono::seconds kAnswerTime{10};

  std::string address;
  std::unique_ptr<wire::Admin::Stub> stub;
  // From the first contact.
  wire::DeviceList devices;

  // Each entry has this daemon's address.
  absl::StatusOr<wire::DeviceList> ListDevices() const;

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (wire::Admin::Stub::*method)(grpc::ClientContext*,
                                                                       const Request&, Reply*),
                             const Request& request = {}) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kAnswerTime);
    Reply reply;
    const absl::Status status = FromGrpc(((*stub).*method)(&context, request, &reply));
    if (absl::IsUnimplemented(status))
      return absl::UnimplementedError(address +
                                      " has an earlier version of Clutch, which cannot do that");
    RETURN_IF_ERROR(status);
    return reply;
  }
};

using AdminClients = std::vector<AdminClient>;

wire::JobRequest JobRequest(uint64_t id);

// The configured ones, or else the system's daemon.
std::vector<Server> ChosenServers();
absl::StatusOr<AdminClient> Contact(Server server);
absl::StatusOr<AdminClient> OnlyDaemon();
// In parallel. One that is down costs a line on standard error, and it is an error if all are.
absl::StatusOr<AdminClients> ContactAll();

// Each entry has its daemon's address.
absl::StatusOr<wire::JobList> ListJobs(const AdminClients& daemons, bool include_ended);
// Ids are a daemon's own, so several daemons can have one.
absl::StatusOr<const AdminClient*> DaemonOfJob(const AdminClients& daemons, uint64_t id);

}  // namespace clutch::cli

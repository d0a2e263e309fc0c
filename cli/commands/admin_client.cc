#include "cli/commands/admin_client.h"

#include <future>

#include "proto/base/text.h"

namespace clutch::cli {

namespace {

void NameServer(wire::DeviceList& list, const std::string& address) {
  for (wire::DeviceSummary& device : *list.mutable_devices()) device.set_server(address);
}

}  // namespace

absl::StatusOr<wire::DeviceList> AdminClient::ListDevices() const {
  ASSIGN_OR_RETURN(wire::DeviceList list, Call(&wire::Admin::Stub::ListDevices));
  NameServer(list, address);
  return list;
}

wire::JobRequest JobRequest(uint64_t id) {
  wire::JobRequest request;
  request.set_id(id);
  return request;
}

std::vector<Server> ChosenServers() {
  std::vector<Server> servers = Server::Configured();
  if (servers.empty()) servers.push_back(Server::System());
  return servers;
}

absl::StatusOr<AdminClient> Contact(Server server) {
  AdminClient daemon = {server.address()};
  const auto channel = server.Contact(
      [&](const Server::Channel& tried, grpc::ClientContext& context) {
        daemon.stub = wire::Admin::NewStub(tried);
        return daemon.stub->ListDevices(&context, {}, &daemon.devices);
      },
      AdminClient::kAnswerTime, ChosenServers().size() == 1);
  NameServer(daemon.devices, daemon.address);
  if (channel.ok()) return daemon;
  const absl::Status& why = channel.status();
  return absl::Status(absl::IsNotFound(why) || absl::IsDeadlineExceeded(why)
                          ? absl::StatusCode::kUnavailable
                          : why.code(),
                      absl::StrCat("cannot use ", server.address(), ": ", why.message()));
}

absl::StatusOr<AdminClient> OnlyDaemon() {
  if (ChosenServers().size() > 1)
    return absl::InvalidArgumentError("several daemons are configured; choose one with --server");
  return Contact(ChosenServers().front());
}

absl::StatusOr<AdminClients> ContactAll() {
  std::vector<std::future<absl::StatusOr<AdminClient>>> attempts;
  for (Server& server : ChosenServers())
    attempts.push_back(std::async(std::launch::async, Contact, std::move(server)));
  AdminClients daemons;
  for (auto& attempt : attempts) {
    absl::StatusOr<AdminClient> daemon = attempt.get();
    if (daemon.ok()) {
      daemons.push_back(*std::move(daemon));
    } else if (daemons.empty() && &attempt == &attempts.back()) {
      return absl::Status(daemon.status().code(),
                          Message(daemon.status()) + " (`clutch doctor` can say more)");
    } else {
      PrintLine("clutch", Message(daemon.status()));
    }
  }
  return daemons;
}

absl::StatusOr<wire::JobList> ListJobs(const AdminClients& daemons, bool include_ended) {
  wire::ListJobsRequest request;
  request.set_include_ended(include_ended);
  wire::JobList all;
  for (const AdminClient& daemon : daemons) {
    ASSIGN_OR_RETURN(wire::JobList list, daemon.Call(&wire::Admin::Stub::ListJobs, request));
    for (wire::JobSummary& job : *list.mutable_jobs()) job.set_server(daemon.address);
    all.MergeFrom(list);
  }
  return all;
}

absl::StatusOr<const AdminClient*> DaemonOfJob(const AdminClients& daemons, uint64_t id) {
  if (ChosenServers().size() == 1) return &daemons.front();
  for (const bool include_ended : {false, true}) {
    ASSIGN_OR_RETURN(const wire::JobList list, ListJobs(daemons, include_ended));
    if (std::ranges::count(list.jobs(), id, &wire::JobSummary::id) > 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("several daemons have a job ", id, "; choose one with --server"));
    }
    const auto job = std::ranges::find(list.jobs(), id, &wire::JobSummary::id);
    if (job != list.jobs().end())
      return &*std::ranges::find(daemons, job->server(), &AdminClient::address);
  }
  return absl::NotFoundError(absl::StrCat("there is no job ", id));
}

}  // namespace clutch::cli

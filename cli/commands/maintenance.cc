#include <thread>

#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/progress.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/text.h"

namespace clutch::cli {
namespace {

constexpr std::chrono::seconds kLongestRestart{60};

template <typename Request>
using LongCall = std::unique_ptr<grpc::ClientReader<wire::Stage>> (wire::Admin::Stub::*)(
    grpc::ClientContext*, const Request&);

// Follows long calls, and tells how they end for each job.
class Follower {
 public:
  Follower(const char* verb, bool json) : verb_(verb), json_(json) {}

  // An error that is a job's outcome has no message, since that has been shown.
  template <typename Request>
  absl::Status Follow(const AdminClient& daemon, LongCall<Request> call, const Request& request) {
    grpc::ClientContext context;
    const auto stream = ((*daemon.stub).*call)(&context, request);
    Progress progress;
    bool failure_told = false;
    for (wire::Stage stage; stream->Read(&stage);) {
      if (!stage.has_outcome()) {
        progress.Show(stage);
        continue;
      }
      progress.Clear();
      Tell(*outcomes_.add_outcomes() = stage.outcome());
      failure_told = stage.outcome().failed();
    }
    const absl::Status status = FromGrpc(stream->Finish());
    if (absl::IsUnimplemented(status))
      return absl::UnimplementedError(
          absl::StrCat("the daemon's version of Clutch cannot ", verb_));
    return failure_told && !absl::IsUnavailable(status) ? absl::Status(status.code(), "") : status;
  }

  template <typename Request>
  absl::Status FollowJob(const AdminClients& daemons, LongCall<Request> call,
                         const Request& request) {
    ASSIGN_OR_RETURN(const AdminClient* daemon, DaemonOfJob(daemons, request.id()));
    return Follow(*daemon, call, request);
  }

  int failures() const {
    return static_cast<int>(std::ranges::count_if(outcomes_.outcomes(), &wire::Outcome::failed));
  }
  void PrintAll() const {
    if (json_) PrintJson(outcomes_);
  }

 private:
  void Tell(const wire::Outcome& outcome) const {
    const std::string text = Printable(outcome.text(), 4096);
    if (outcome.failed()) {
      PrintLine("clutch", absl::StrCat("cannot ", verb_, " job ", outcome.job(), ": ", text));
    } else if (!json_) {
      PrintText(absl::StrCat("Job ", outcome.job(), " ", text, "."));
      std::fflush(stdout);
    }
  }

  const char* const verb_;
  const bool json_;
  wire::Outcomes outcomes_;
};

absl::Status ForEachJob(const std::vector<uint64_t>& ids, const char* verb,
                        LongCall<wire::JobRequest> call, bool json) {
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  Follower follower(verb, json);
  absl::Status result;
  for (const uint64_t id : ids) {
    const absl::Status status = follower.FollowJob(daemons, call, JobRequest(id));
    if (!status.message().empty()) PrintLine("clutch", Message(status));
    result.Update(absl::Status(status.code(), ""));
  }
  follower.PrintAll();
  return result;
}

}  // namespace

absl::Status Pause(const std::vector<uint64_t>& ids, bool json) {
  return ForEachJob(ids, "pause", &wire::Admin::Stub::Pause, json);
}

absl::Status Resume(const std::vector<uint64_t>& ids, bool json) {
  return ForEachJob(ids, "resume", &wire::Admin::Stub::Resume, json);
}

absl::Status Move(uint64_t id, uint64_t device, const std::string& server, bool json) {
  wire::MoveRequest request;
  request.set_id(id);
  if (device != 0) {
    request.set_device(device);
  } else {
    request.set_server(server);
  }
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  Follower follower("move", json);
  const absl::Status status = follower.FollowJob(daemons, &wire::Admin::Stub::Move, request);
  follower.PrintAll();
  return status;
}

absl::Status Drain(uint64_t device, bool undo, bool json) {
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  wire::DrainRequest request;
  request.set_device(device);
  request.set_undo(undo);
  Follower follower("move", json);
  RETURN_IF_ERROR(follower.Follow(daemon, &wire::Admin::Stub::Drain, request));
  follower.PrintAll();
  const std::string what = device != 0 ? absl::StrCat("Device ", device) : "The daemon";
  if (const int left = follower.failures(); left != 0)
    return absl::FailedPreconditionError(
        absl::StrCat("no new job is admitted, but ", left, left == 1 ? " stays" : " stay"));
  if (!json) PrintText(what + (undo ? " admits jobs again." : " is drained."));
  return absl::OkStatus();
}

absl::Status Restart(bool json) {
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  const absl::Status tried =
      Follower("restart in place", json)
          .Follow(daemon, &wire::Admin::Stub::Restart, wire::RestartRequest());
  // The restart itself can cut the call short.
  if (!absl::IsUnavailable(tried)) RETURN_IF_ERROR(tried);
  for (const auto deadline = std::chrono::steady_clock::now() + kLongestRestart;
       std::chrono::steady_clock::now() < deadline;) {
    ASSIGN_OR_RETURN(const AdminClient now, OnlyDaemon());
    if (now.devices.restarts() == daemon.devices.restarts()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    wire::RestartReport report;
    report.set_version(now.devices.version());
    PrintReport(report, "The daemon has restarted as version " + Printable(report.version()) + ".",
                json);
    return absl::OkStatus();
  }
  return absl::UnknownError("the daemon has not restarted yet; its log may say why");
}

}  // namespace clutch::cli

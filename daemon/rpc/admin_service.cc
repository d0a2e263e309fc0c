#include "absl/cleanup/cleanup.h"
#include "daemon/config/log.h"
#include "daemon/devices/node_access.h"
#include "daemon/rpc/services.h"
#include "proto/admin.grpc.pb.h"
#include "proto/base/text.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;
using grpc::ServerContext;

constexpr auto kAnswerTime = 500ms;
constexpr auto kStagePeriod = 200ms;

absl::Status RequireAdministrator(const Caller& caller, const char* to = "manage credentials") {
  if (caller.administrator) return absl::OkStatus();
  return Refused(caller.Describe(), absl::PermissionDeniedError(absl::StrCat(
                                        "only root and the daemon's admin group ", to)));
}

std::optional<wire::FromWorker> Ask(const Job& job, const wire::ToWorker& question) {
  const std::shared_ptr<RunningJob> running = job.running();
  return running ? running->Ask(question, kAnswerTime) : std::nullopt;
}

using Stages = grpc::ServerWriter<wire::Stage>;

Watcher WatcherOf(const ServerContext& context, Stages& stages) {
  return [&, next = std::chrono::steady_clock::now()](const wire::Stage& stage) mutable {
    const auto now = std::chrono::steady_clock::now();
    if (!stage.has_outcome() && now < next) return !context.IsCancelled();
    next = now + kStagePeriod;
    return stages.Write(stage);
  };
}

class AdminService final : public wire::Admin::Service {
 public:
  AdminService(Core core, Identify identify)
      : core_(std::move(core)), identify_(std::move(identify)) {}

  grpc::Status ListDevices(ServerContext* context, const wire::ListDevicesRequest* request,
                           wire::DeviceList* list) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      *list = DescribeDevices(core_.settings, core_.hardware, core_.jobs);
      core_.settings.NoteGroups(caller.tenant, caller.groups);
      const uint64_t allowed = core_.settings.QuotaOf(caller).devices;
      for (wire::DeviceSummary& device : *list->mutable_devices()) {
        if (!(allowed & worker::BitOf(device.id()))) device.set_state("not allowed");
      }
      if (request->with_checks() && !caller.share)
        DescribeNodeAccess(core_.hardware.inventory()->setup.sandbox(), *list);
      if (request->with_checks() && caller.administrator) {
        for (const std::string& warning : core_.review_settings())
          list->add_warnings(Printable(warning, 1024));
      }
      list->set_version(kVersion);
      list->set_restarts(core_.restarts);
      list->set_tenant(Printable(caller.tenant));
      list->set_administrator(caller.administrator);
      return absl::OkStatus();
    });
  }

  grpc::Status ListJobs(ServerContext* context, const wire::ListJobsRequest* request,
                        wire::JobList* list) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(*list, core_.jobs.List(caller, request->include_ended()));
      for (wire::JobSummary& waiter : core_.line.List(caller))
        *list->add_jobs() = std::move(waiter);
      return absl::OkStatus();
    });
  }

  grpc::Status Inspect(ServerContext* context, const wire::JobRequest* request,
                       wire::Inspection* inspection) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      const auto job = core_.jobs.FindPresent(caller, request->id());
      if (!job) {
        const std::optional<wire::JobSummary> waiter = FindWaiter(caller, request->id());
        ASSIGN_OR_RETURN(*inspection->mutable_job(),
                         waiter ? *waiter : core_.jobs.FindEnded(caller, request->id()));
        return absl::OkStatus();
      }
      wire::ToWorker question;
      question.set_inspect(true);
      if (const auto answer = Ask(*job, question)) *inspection->mutable_detail() = answer->detail();
      *inspection->mutable_job() = core_.jobs.Summarize(*job);
      return absl::OkStatus();
    });
  }

  grpc::Status Kill(ServerContext* context, const wire::JobRequest* request,
                    wire::JobSummary* summary) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      const std::string reason = "killed by " + caller.tenant;
      if (const std::optional<wire::JobSummary> waiter = FindWaiter(caller, request->id())) {
        core_.line.Dismiss([&](uint64_t id, const Caller&) { return id == waiter->id(); }, reason);
        *summary = *waiter;
        return absl::OkStatus();
      }
      {
        ASSIGN_OR_RETURN(const auto job, core_.jobs.Find(caller, request->id()));
        job->End(reason);
        *summary = job->Summarize();
      }
      core_.jobs.AwaitGone(request->id(), 3s);
      return absl::OkStatus();
    });
  }

  grpc::Status Trace(ServerContext* context, const wire::JobRequest* request,
                     grpc::ServerWriter<wire::Spans>* writer) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto job, core_.jobs.Find(caller, request->id()));
      if (job->traced.exchange(true))
        return absl::AlreadyExistsError("the job is being traced already");
      wire::ToWorker question;
      const absl::Cleanup stop = [&] {
        question.set_trace(false);
        Ask(*job, question);
        job->traced = false;
      };
      question.set_trace(true);
      while (!context->IsCancelled() && !job->end_reason()) {
        const auto answer = Ask(*job, question);
        if (answer && !writer->Write(answer->spans())) break;
        std::this_thread::sleep_for(10ms);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status Wait(ServerContext* context, const wire::WaitRequest* request,
                    grpc::ServerWriter<wire::WaitReply>* writer) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      core_.settings.NoteGroups(caller.tenant, caller.groups);
      std::optional<uint32_t> told;
      return core_.line.Wait(caller, *request, [&](const wire::WaitReply& reply) {
        return !context->IsCancelled() &&
               (std::exchange(told, reply.position()) == reply.position() || writer->Write(reply));
      });
    });
  }

  grpc::Status Pause(ServerContext* context, const wire::JobRequest* request,
                     Stages* stages) override {
    return ServeForJob(*context, request->id(), *stages,
                       std::bind_front(&Mover::Pause, &core_.mover));
  }

  grpc::Status Resume(ServerContext* context, const wire::JobRequest* request,
                      Stages* stages) override {
    return ServeForJob(*context, request->id(), *stages,
                       std::bind_front(&Mover::Resume, &core_.mover));
  }

  grpc::Status Move(ServerContext* context, const wire::MoveRequest* request,
                    Stages* stages) override {
    return ServeForJob(*context, request->id(), *stages,
                       [&](Job& job, const Watcher& watcher) -> Mover::Result {
                         if (request->device() != 0)
                           return core_.mover.MoveToDevice(job, request->device(), watcher);
                         if (request->server().empty())
                           return absl::InvalidArgumentError("no target is given");
                         return core_.mover.MoveToServer(job, request->server(), watcher);
                       });
  }

  grpc::Status Drain(ServerContext* context, const wire::DrainRequest* request,
                     Stages* stages) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(RequireAdministrator(caller, "drain devices"));
      return core_.mover.Drain(*request, WatcherOf(*context, *stages));
    });
  }

  grpc::Status Restart(ServerContext* context, const wire::RestartRequest*,
                       Stages* stages) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(RequireAdministrator(caller, "restart it"));
      Log(caller.Describe() + " asks for a restart");
      return core_.restart(WatcherOf(*context, *stages));
    });
  }

  grpc::Status Grant(ServerContext* context, const wire::GrantRequest* request,
                     wire::GrantReply* reply) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(RequireAdministrator(caller));
      ASSIGN_OR_RETURN(*reply,
                       core_.authority.Grant(request->name(), request->administrator(),
                                             std::chrono::seconds(request->lifetime_seconds())));
      reply->set_address(core_.public_address());
      Log(absl::StrCat(caller.Describe(), " granted a credential to ", request->name()));
      return absl::OkStatus();
    });
  }

  grpc::Status Revoke(ServerContext* context, const wire::RevokeRequest* request,
                      wire::RevokeReply* reply) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(RequireAdministrator(caller));
      const bool alone = request->has_only();
      const std::string& name = alone ? request->only().name() : request->name();
      ASSIGN_OR_RETURN(
          const std::string id,
          core_.authority.Revoke(name, alone ? std::optional(request->only().id()) : std::nullopt));
      Log(absl::StrCat(caller.Describe(), " revoked the credential", alone ? " " + id : "s", " of ",
                       name));
      // A job from before an upgrade may have used any of them.
      const auto is_theirs = [&](const Caller& owner) {
        return !owner.uid && owner.tenant == name &&
               (!alone || owner.credential == id || owner.credential.empty());
      };
      const std::string reason = "its credential was revoked";
      core_.line.Dismiss([&](uint64_t, const Caller& owner) { return is_theirs(owner); }, reason);
      reply->set_jobs_ended(
          core_.jobs.EndAll([&](const Job& job) { return is_theirs(job.terms.caller); }, reason));
      if (const absl::Status saved = core_.authority.Save(); !saved.ok()) {
        reply->set_not_saved(Printable(Message(saved), 1024));
        Log("that revocation is not yet saved: " + Message(saved));
      }
      return absl::OkStatus();
    });
  }

  grpc::Status ListGrants(ServerContext* context, const wire::ListGrantsRequest*,
                          wire::GrantList* list) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(RequireAdministrator(caller));
      ASSIGN_OR_RETURN(*list, core_.authority.List());
      return absl::OkStatus();
    });
  }

  grpc::Status Usage(ServerContext* context, const wire::UsageRequest* request,
                     wire::UsageReport* report) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      if (caller.share) return absl::PermissionDeniedError("a pod sees only its own jobs");
      core_.jobs.ChargeAll();
      ASSIGN_OR_RETURN(*report, core_.records.Report(*request, caller.administrator
                                                                   ? std::nullopt
                                                                   : std::optional(caller.tenant)));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status ServeForJob(const ServerContext& context, uint64_t id, Stages& stages,
                           const std::function<Mover::Result(Job&, const Watcher&)>& command) {
    return Serve(identify_, context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto job, core_.jobs.Find(caller, id));
      const Mover::Result result = command(*job, WatcherOf(context, stages));
      wire::Stage last;
      *last.mutable_outcome() = OutcomeOf(id, result);
      stages.Write(last);
      return result.status();
    });
  }

  std::optional<wire::JobSummary> FindWaiter(const Caller& caller, uint64_t id) const {
    for (wire::JobSummary& waiter : core_.line.List(caller)) {
      if (waiter.id() == id) return std::move(waiter);
    }
    return std::nullopt;
  }

  const Core core_;
  const Identify identify_;
};

}  // namespace

wire::DeviceList DescribeDevices(const Settings& settings, Hardware& hardware,
                                 const JobTable& jobs) {
  wire::DeviceList list = hardware.Describe();
  const auto running = jobs.Running();
  for (wire::DeviceSummary& device : *list.mutable_devices()) {
    uint64_t bytes = 0;
    for (const auto& job : running) {
      if (!job->Uses(device.id()) || job->ending()) continue;
      device.set_jobs(device.jobs() + 1);
      bytes += std::min(job->ShownBytes() - std::min(job->ShownBytes(), job->SwappedBytes()),
                        device.memory_bytes());
    }
    if (settings.drained_devices & worker::BitOf(device.id()))
      device.set_state(device.jobs() != 0 ? "draining" : "drained");
    if (!device.has_pci_address()) device.set_memory_used_bytes(bytes);
  }
  return list;
}

std::unique_ptr<grpc::Service> NewAdminService(const Core& core, Identify identify) {
  return std::make_unique<AdminService>(core, std::move(identify));
}

}  // namespace clutch::daemon

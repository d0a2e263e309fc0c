#include "daemon/config/log.h"
#include "daemon/rpc/services.h"
#include "proto/jobs.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/transport/grpc_stream.h"

namespace clutch::daemon {
namespace {

absl::Status CheckVersion(const Caller& caller, uint32_t version) {
  if (version == kProtocolVersion) return absl::OkStatus();
  return Refused(caller.Describe(),
                 absl::FailedPreconditionError(absl::StrCat(
                     "the client speaks protocol ", version, " and the daemon ", kProtocolVersion,
                     "; install the same version of Clutch on both")));
}

using Shipments = grpc::ServerReaderWriter<wire::Shipment, wire::Shipment>;

Courier CourierOf(grpc::ServerContext& context, Shipments& stream) {
  return {.read = [&](wire::Shipment* shipment) { return stream.Read(shipment); },
          .write = [&](const wire::Shipment& shipment) { return stream.Write(shipment); },
          .cancel = [&] { context.TryCancel(); },
          .cancelled = [&] { return context.IsCancelled(); }};
}

class JobsService final : public wire::Jobs::Service {
 public:
  JobsService(Core core, Identify identify)
      : core_(std::move(core)), identify_(std::move(identify)) {}

  grpc::Status Describe(grpc::ServerContext* context, const wire::DescribeRequest* request,
                        wire::Catalog* catalog) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(*catalog, DescribeFor(caller, *request, core_));
      return absl::OkStatus();
    });
  }

  grpc::Status Open(grpc::ServerContext* context, const wire::OpenRequest* request,
                    wire::OpenReply* reply) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto job, OpenFor(caller, *request, nullptr, core_));
      *reply = job->Introduce();
      return absl::OkStatus();
    });
  }

  // The bridge encodes segments itself.
  grpc::Status Attach(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>* stream) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      const auto ticket = context->client_metadata().find(kTicketMetadata);
      if (ticket == context->client_metadata().end())
        return absl::InvalidArgumentError("the ticket is missing");
      ASSIGN_OR_RETURN(const auto job,
                       JobFor(caller, {ticket->second.begin(), ticket->second.end()}, core_));
      const GrpcStream segments = {
          .read = [&](auto* buffer) { return stream->Read(buffer); },
          .write = [&](const auto& buffer) { return stream->Write(buffer); },
          .cancel = [&] { context->TryCancel(); }};
      return job->Attach({[&](Bridge& bridge) { return segments.Carry(bridge); }, segments.cancel});
    });
  }

  grpc::Status Export(grpc::ServerContext* context, Shipments* stream) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      const Courier courier = CourierOf(*context, *stream);
      ASSIGN_OR_RETURN(const wire::Shipment first, courier.Expect(wire::Shipment::kTicket));
      ASSIGN_OR_RETURN(const auto job, JobFor(caller, first.ticket(), core_));
      return core_.mover.Export(*job, courier);
    });
  }

  grpc::Status Import(grpc::ServerContext* context, Shipments* stream) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      core_.settings.NoteGroups(caller.tenant, caller.groups);
      return core_.mover.Import(caller, CourierOf(*context, *stream));
    });
  }

 private:
  const Core core_;
  const Identify identify_;
};

}  // namespace

absl::StatusOr<wire::Catalog> DescribeFor(const Caller& caller,
                                          const wire::DescribeRequest& request, const Core& core) {
  RETURN_IF_ERROR(CheckVersion(caller, request.protocol_version()));
  core.settings.NoteGroups(caller.tenant, caller.groups);
  if (!request.again()) core.expect_job(caller);
  return core.placement.CatalogFor(caller, request.place());
}

absl::StatusOr<std::shared_ptr<Job>> OpenFor(const Caller& caller, const wire::OpenRequest& request,
                                             const Fd* connection, const Core& core) {
  RETURN_IF_ERROR(CheckVersion(caller, request.protocol_version()));
  core.settings.NoteGroups(caller.tenant, caller.groups);
  if (absl::Status undrained = core.placement.CheckUndrained(caller); !undrained.ok())
    return Refused(caller.Describe(), std::move(undrained));
  return core.jobs.Open(caller, request, connection,
                        core.line.SlotFor(caller, request.reservation()));
}

absl::StatusOr<std::shared_ptr<Job>> JobFor(const Caller& caller, const std::string& ticket,
                                            const Core& core) {
  ASSIGN_OR_RETURN(auto job, core.jobs.FindByTicket(ticket));
  if (caller.Sees(job->terms.caller.tenant, job->terms.caller.pod())) return job;
  return Refused(caller.Describe(), absl::PermissionDeniedError("the ticket is another tenant's"));
}

std::unique_ptr<grpc::Service> NewJobsService(const Core& core, Identify identify) {
  return std::make_unique<JobsService>(core, std::move(identify));
}

}  // namespace clutch::daemon

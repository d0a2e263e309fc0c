#include "daemon/log.h"
#include "daemon/services.h"
#include "proto/jobs.grpc.pb.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

absl::Status CheckVersion(const Caller& caller, uint32_t version) {
  if (version == kProtocolVersion) return absl::OkStatus();
  return Refused(caller.Describe(),
                 absl::FailedPreconditionError(absl::StrCat(
                     "the client speaks protocol ", version, " and the daemon ", kProtocolVersion,
                     "; install the same version of Clutch on both")));
}

class JobsService final : public wire::Jobs::Service {
 public:
  using RawStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  JobsService(Core core, Identify identify)
      : core_(std::move(core)), identify_(std::move(identify)) {
    // The bridge encodes segments itself.
    const int attach =
        wire::Segment::descriptor()->file()->service(0)->FindMethodByName("Attach")->index();
    MarkMethodStreamed(
        attach,
        new grpc::internal::BidiStreamingHandler<JobsService, grpc::ByteBuffer, grpc::ByteBuffer>(
            std::mem_fn(&JobsService::AttachRaw), this));
  }

  grpc::Status Describe(grpc::ServerContext* context, const wire::DescribeRequest* request,
                        wire::Catalog* catalog) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(CheckVersion(caller, request->protocol_version()));
      core_.expect_tenant(caller.tenant);
      *catalog = CatalogUnder(core_.settings.Get()->QuotaOf(caller.tenant),
                              core_.hardware.inventory()->catalog);
      return absl::OkStatus();
    });
  }

  grpc::Status Open(grpc::ServerContext* context, const wire::OpenRequest* request,
                    wire::OpenReply* reply) override {
    return Serve(identify_, *context, [&](const Caller& caller) {
      RETURN_IF_ERROR(CheckVersion(caller, request->protocol_version()));
      ASSIGN_OR_RETURN(const auto job, core_.jobs.Open(caller, *request));
      reply->set_job(job->terms.id);
      reply->set_ticket(job->ticket);
      reply->set_grace_ms(std::min<int64_t>(job->terms.grace.count(), UINT32_MAX));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status AttachRaw(grpc::ServerContext* context, RawStream* stream) {
    return Serve(identify_, *context, [&](const Caller& caller) {
      const auto ticket = context->client_metadata().find(kTicketMetadata);
      if (ticket == context->client_metadata().end())
        return absl::InvalidArgumentError("the ticket is missing");
      ASSIGN_OR_RETURN(const auto job,
                       core_.jobs.FindByTicket({ticket->second.begin(), ticket->second.end()}));
      if (job->terms.caller.tenant != caller.tenant) {
        return Refused(caller.Describe(),
                       absl::PermissionDeniedError("the ticket is another tenant's"));
      }
      return job->Attach({.read = [&](auto* buffer) { return stream->Read(buffer); },
                          .write = [&](const auto& buffer) { return stream->Write(buffer); },
                          .cancel = [&] { context->TryCancel(); }});
    });
  }

  const Core core_;
  const Identify identify_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewJobsService(const Core& core, Identify identify) {
  return std::make_unique<JobsService>(core, std::move(identify));
}

}  // namespace clutch::daemon

#include "client/link/move.h"

#include "absl/strings/str_join.h"
#include "proto/protocol.h"

namespace clutch::link {
namespace {

using Step = wire::Shipment;

// The job waits meanwhile.
constexpr std::chrono::seconds kTargetsAnswerTime{10};

// A call of Export or Import.
class Leg {
 public:
  Leg(const Server::Channel& channel, bool exports) : stub_(wire::Jobs::NewStub(channel)) {
    stream_ = exports ? stub_->Export(&context_) : stub_->Import(&context_);
  }
  Leg(const Leg&) = delete;
  Leg& operator=(const Leg&) = delete;
  ~Leg() {
    if (end_) return;
    context_.TryCancel();
    Finish().IgnoreError();
  }

  absl::Status Send(const Step& step) {
    return !end_ && stream_->Write(step) ? absl::OkStatus() : Failure();
  }
  absl::StatusOr<Step> Receive() {
    Step step;
    if (!end_ && stream_->Read(&step)) return step;
    return Failure();
  }
  absl::StatusOr<Step> Exchange(const Step& step, Step::StepCase answer) {
    RETURN_IF_ERROR(Send(step));
    ASSIGN_OR_RETURN(Step answered, Receive());
    if (answered.step_case() != answer) return absl::InternalError("it answered out of turn");
    return answered;
  }
  // Waits for the daemon to end the call.
  absl::Status Finish() {
    if (end_) return *end_;
    stream_->WritesDone();
    for (Step unread; stream_->Read(&unread);) {
    }
    return end_.emplace(FromGrpc(stream_->Finish()));
  }

 private:
  absl::Status Failure() {
    if (absl::IsUnimplemented(Finish()))
      return absl::UnimplementedError("its version of Clutch moves no jobs");
    return Finish().ok() ? absl::AbortedError("it ended the call early") : Finish();
  }

  grpc::ClientContext context_;
  const std::unique_ptr<wire::Jobs::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<Step, Step>> stream_;
  std::optional<absl::Status> end_;
};

struct Target {
  Home home;
  std::unique_ptr<Leg> leg;
};

absl::StatusOr<Target> MakeOffer(Server server, const Step& offer) {
  wire::DescribeRequest describe;
  describe.set_protocol_version(kProtocolVersion);
  wire::Catalog catalog;
  ASSIGN_OR_RETURN(Server::Channel channel,
                   server.Contact(
                       [&](const Server::Channel& tried, grpc::ClientContext& context) {
                         return wire::Jobs::NewStub(tried)->Describe(&context, describe, &catalog);
                       },
                       kTargetsAnswerTime, false));
  auto leg = std::make_unique<Leg>(channel, false);
  RETURN_IF_ERROR(leg->Exchange(offer, Step::kAccepted).status());
  return Target{{.server = std::move(server), .channel = std::move(channel)}, std::move(leg)};
}

absl::StatusOr<Target> FindTarget(const Home& from, const Step& offer) {
  const std::string& wanted = offer.offer().target();
  if (wanted == from.server.address())
    return absl::FailedPreconditionError("it is on " + wanted + " already");
  std::vector<std::string> refusals;
  for (const std::string& address : AddressesForMoves()) {
    if (address == from.server.address() || (!wanted.empty() && address != wanted)) continue;
    absl::StatusOr<Target> target = MakeOffer(Server(address), offer);
    if (target.ok()) return target;
    refusals.push_back(absl::StrCat(address, ": ", target.status().message()));
  }
  if (!refusals.empty()) return absl::FailedPreconditionError(absl::StrJoin(refusals, "; "));
  return absl::FailedPreconditionError(
      wanted.empty() ? "its program was given no other server"
                     : absl::StrCat(wanted, " is not among its program's servers: ",
                                    absl::StrJoin(AddressesForMoves(), ", ")));
}

absl::StatusOr<Home> Carry(const Home& from, const wire::OpenRequest& request, Leg& source) {
  Step step;
  step.set_ticket(from.job.ticket());
  ASSIGN_OR_RETURN(step, source.Exchange(step, Step::kOffer));
  wire::OpenRequest& open = *step.mutable_offer()->mutable_open() = request;
  open.clear_reservation();
  open.clear_bulk();
  if (from.job.has_bulk()) *open.mutable_bulk() = from.job.bulk();
  ASSIGN_OR_RETURN(Target target, FindTarget(from, step));
  Home& home = target.home;
  const auto at_target = [&](const absl::Status& status) {
    return absl::Status(status.code(), absl::StrCat(home.server.address(), ": ", status.message()));
  };

  step.set_accepted(true);
  RETURN_IF_ERROR(source.Send(step));
  while (true) {
    ASSIGN_OR_RETURN(step, source.Receive());
    if (!step.has_piece()) break;
    RETURN_IF_ERROR(at_target(target.leg->Send(step)));
  }
  const absl::StatusOr<Step> arrived = target.leg->Exchange(step, Step::kArrived);
  RETURN_IF_ERROR(at_target(arrived.status()));
  home.job = arrived->arrived();
  if (from.dialer && home.server.credential())
    home.dialer = std::make_unique<BulkDialer>(home.server.address(), *home.server.credential());
  return std::move(home);
}

}  // namespace

absl::StatusOr<Home> MoveJob(const Home& from, const wire::OpenRequest& request) {
  ASSIGN_OR_RETURN(const Server::Channel channel,
                   from.server.Connect(std::chrono::milliseconds(kKeepaliveMs)));
  Leg source(channel, true);
  absl::StatusOr<Home> moved = Carry(from, request, source);
  Step last;
  if (moved.ok()) {
    last.mutable_arrived()->set_job(moved->job.job());
    last.set_address(moved->server.address());
  } else {
    last.set_failure(Message(moved.status()));
  }
  // If this is lost, its copy ends for want of a client.
  source.Send(last).IgnoreError();
  source.Finish().IgnoreError();
  return moved;
}

}  // namespace clutch::link

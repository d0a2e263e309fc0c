#include "daemon/rpc/companion.h"

#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "proto/protocol.h"
#include "proto/transport/packets.h"

namespace clutch::daemon {
namespace {

constexpr int kMaxOpeningsPerUser = 512;

void SendFailure(const Fd& connection, const absl::Status& status) {
  SendRefusal<wire::OpeningReply>(connection.get(), status);
}

absl::Status Rejoin(const Caller& caller, const std::string& ticket, const Fd& connection,
                    std::span<const Fd> fds, const Core& core) {
  const auto entered = core.jobs.Enter();
  ASSIGN_OR_RETURN(const auto job, JobFor(caller, ticket, core));
  const std::shared_ptr<SavedJob> saved = job->saved();
  if (const auto reason = job->end_reason()) return StatusOfEnd(*reason);
  if (!saved || fds.size() != 1) return absl::InvalidArgumentError("the job cannot be rejoined");
  return job->link.Rejoin(connection, fds.front(), saved->shared_memory);
}

absl::Status AnswerOpening(const Fd& connection, const Core& core) {
  wire::OpeningRequest request;
  ASSIGN_OR_RETURN(
      const std::vector<Fd> fds,
      ReceiveMessage(connection.get(), request, kMaxOpeningRequestBytes, kOpeningTimeout));
  return Serve(IfServed(core.CallerOn(connection.get())), [&](const Caller& caller) {
    if (request.has_open()) return OpenFor(caller, request.open(), &connection, core).status();
    if (request.has_rejoin()) return Rejoin(caller, request.rejoin(), connection, fds, core);
    if (!request.has_describe())
      return absl::UnimplementedError("the daemon does not support this call");
    wire::OpeningReply reply;
    ASSIGN_OR_RETURN(*reply.mutable_catalog(), DescribeFor(caller, request.describe(), core));
    return SendMessage(connection.get(), reply, {}, kOpeningTimeout);
  });
}

}  // namespace

Companion::~Companion() {
  for (const Opening& opening : openings_) shutdown(opening.connection.get(), SHUT_RDWR);
}

void Companion::Add(Fd connection) {
  ForgetServed();
  const uid_t uid = core_.LimitedAs(CredentialsOf(connection.get()).uid);
  if (std::ranges::count(openings_, uid, &Opening::uid) >= kMaxOpeningsPerUser) {
    return SendFailure(
        connection, Refused(UserName(uid), absl::ResourceExhaustedError(
                                               absl::StrCat("a user can have ", kMaxOpeningsPerUser,
                                                            " connections that are opening"))));
  }
  Opening& opening = openings_.emplace_back(Opening{uid, std::move(connection)});
  try {
    opening.served = std::async(std::launch::async, [this, &own = opening.connection] {
      if (const absl::Status served = AnswerOpening(own, core_); !served.ok())
        SendFailure(own, served);
    });
  } catch (const std::system_error&) {
    SendFailure(
        opening.connection,
        Refused(UserName(uid), absl::ResourceExhaustedError("the daemon cannot start a thread")));
    openings_.pop_back();
  }
}

void Companion::ForgetServed() {
  openings_.remove_if([](const Opening& opening) {
    return opening.served.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

}  // namespace clutch::daemon

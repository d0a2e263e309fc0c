#include "client/session/opening.h"

#include "client/process/spawn.h"
#include "proto/dial/addresses.h"
#include "proto/transport/packets.h"

namespace clutch::client {

void Opening::Send(absl::StatusOr<Fd> connection, const wire::OpeningRequest& request) {
  sent_ = connection.status();
  if (!sent_.ok()) return;
  connection_ = *std::move(connection);
  const Unlocked unlocked;
  if (far_end_) sent_ = SpawnDetached("clutch-link", far_end_);
  const int passed = attached_.get();
  // The other side may have refused already, and its reply then says why.
  if (sent_.ok())
    SendMessage(connection_.get(), request, {&passed, attached_ ? 1U : 0U}, kOpeningTimeout)
        .IgnoreError();
}

void Opening::SendToCompanion(const std::string& socket_path, const wire::OpeningRequest& request,
                              Fd attached) {
  attached_ = std::move(attached);
  repeatable_.emplace(socket_path, request);
  Send(ConnectUnix(socket_path + kCompanionSuffix, SOCK_SEQPACKET), request);
  if (sent_.ok()) return;
  const absl::Status main = ConnectUnix(socket_path, SOCK_STREAM).status();
  sent_ = !main.ok() ? main
                     : absl::FailedPreconditionError(
                           Message(sent_) + "; over a forwarded socket, set CLUTCH_TRANSPORT=grpc");
}

void Opening::SendToNewLink(const wire::OpeningRequest& request) {
  is_link_ = true;
  // Connecting here saves a process if the daemon is absent, and shows it this process's id.
  if (const std::string& address = request.route().address(); IsLocal(address)) {
    absl::StatusOr<Fd> reached = ConnectUnix(SocketPathOf(address), SOCK_STREAM);
    if (!reached.ok()) return Send(reached.status(), request);
    attached_ = *std::move(reached);
  }
  auto ends = PacketSocketPair();
  if (!ends.ok()) return Send(ends.status(), request);
  far_end_ = std::move(ends->second);
  Send(std::move(ends->first), request);
  far_end_ = Fd();
  attached_ = Fd();
}

void Opening::SendToWaitingLink(const wire::OpeningRequest& request) {
  is_link_ = true;
  absl::StatusOr<Fd> link = ConnectUnix(request.route().link_socket(), SOCK_SEQPACKET);
  // Once it has gone, anyone can take its socket's name.
  if (link.ok() && CredentialsOf(link->get()).uid != geteuid())
    link = absl::NotFoundError("clutch-link has gone");
  Send(std::move(link), request);
}

absl::StatusOr<Opening::Result> Opening::Await() {
  RETURN_IF_ERROR(sent_);
  Result result;
  absl::StatusOr<std::vector<Fd>> fds;
  {
    const Unlocked unlocked;
    // clutch-link keeps its own time.
    fds = ReceiveMessage(connection_.get(), result.reply, kMaxCatalogBytes,
                         is_link_ ? kForever : kOpeningTimeout);
  }
  // A daemon that restarts cuts the connections that it has accepted, and has the next one wait.
  if (absl::IsAborted(fds.status()) && repeatable_) {
    const auto [socket_path, request] = *std::exchange(repeatable_, std::nullopt);
    Send(ConnectUnix(socket_path + kCompanionSuffix, SOCK_SEQPACKET), request);
    if (sent_.ok()) return Await();
  }
  if (absl::IsAborted(fds.status()))
    return absl::UnavailableError(is_link_ ? "clutch-link stopped" : "the daemon stopped");
  if (absl::IsDataLoss(fds.status()))
    return absl::DataLossError(
        "it speaks another protocol; install the same version of Clutch on both sides");
  ASSIGN_OR_RETURN(result.fds, std::move(fds));
  answered_ = true;
  RETURN_IF_ERROR(
      absl::Status(static_cast<absl::StatusCode>(result.reply.code()), result.reply.message()));
  result.connection = std::move(connection_);
  return result;
}

}  // namespace clutch::client

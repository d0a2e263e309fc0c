#include "client/link/link.h"

#include <poll.h>

#include <random>

#include "client/link/stream.h"
#include "proto/protocol.h"
#include "proto/transport/packets.h"

namespace clutch::link {
namespace {

// Most programs make a context soon after they have listed the devices. Waiting for that saves them
// a process and a TLS handshake.
constexpr std::chrono::milliseconds kLingerTime{5000};
constexpr int kOpenAttempts = 3;

Server ServerOf(const wire::Route& route) {
  if (!route.has_credential()) return Server(route.address());
  const wire::Route::Credential& own = route.credential();
  return Server(route.address(),
                Credential{own.key(), own.chain(), own.authority(), own.pins_daemon()});
}

void Describe(const Credential& credential, wire::Route::Credential& described) {
  described.set_key(credential.key);
  described.set_chain(credential.chain);
  described.set_authority(credential.authority);
  described.set_pins_daemon(credential.pins_daemon);
}

class Link {
 public:
  Link(Fd program, const wire::Route& route, std::vector<Fd> fds)
      : program_(std::move(program)),
        server_(ServerOf(route)),
        only_(route.only()),
        wants_bulk_(!route.declines_bulk() && !server_.local()) {
    if (!fds.empty()) server_.UseConnection(std::move(fds.front()));
  }

  absl::Status Answer(wire::OpeningRequest request) {
    if (request.has_describe()) {
      ASSIGN_OR_RETURN(const Fd listener, ListDevices(request.describe()));
      if (request.describe().again()) return absl::OkStatus();
      RETURN_IF_ERROR(AwaitNextRequest(listener, request));
    }
    return request.has_open() ? CarryJob(request.open())
                              : absl::UnimplementedError("clutch-link does not support this call");
  }

  const Fd& program() const { return program_; }

 private:
  // Returns the socket on which the program may come back.
  absl::StatusOr<Fd> ListDevices(const wire::DescribeRequest& request) {
    wire::OpeningReply reply;
    ASSIGN_OR_RETURN(channel_, server_.Contact(
                                   [&](const Server::Channel& tried, grpc::ClientContext& context) {
                                     return wire::Jobs::NewStub(tried)->Describe(
                                         &context, request, reply.mutable_catalog());
                                   },
                                   kOpeningTimeout, only_));
    if (server_.credential())
      Describe(*server_.credential(), *reply.mutable_route()->mutable_credential());
    // The first byte makes it a name that is no file.
    const std::string name =
        '\0' + absl::StrCat("clutch-link-", getpid(), "-", std::random_device()());
    absl::StatusOr<Fd> listener = ListenUnix(name, SOCK_SEQPACKET);
    if (listener.ok()) reply.mutable_route()->set_link_socket(name);
    RETURN_IF_ERROR(SendMessage(program_.get(), reply, {}, kForever));
    return listener;
  }

  absl::Status AwaitNextRequest(const Fd& listener, wire::OpeningRequest& request) {
    const ucred owner = CredentialsOf(std::exchange(program_, Fd()).get());
    const Fd process = OpenProcess(owner.pid);
    const auto deadline = std::chrono::steady_clock::now() + kLingerTime;
    while (process && std::chrono::steady_clock::now() < deadline) {
      pollfd watched[] = {{listener.get(), POLLIN}, {process.get(), POLLIN}};
      const auto& [caller, program_exit] = watched;
      if (poll(watched, std::size(watched), kLingerTime.count()) <= 0 || program_exit.revents != 0)
        break;
      Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      // Nobody else may use this credential, and a forked child gets a link of its own.
      if (const ucred peer = CredentialsOf(connection.get());
          peer.pid != owner.pid || peer.uid != owner.uid)
        continue;
      program_ = std::move(connection);
      return ReceiveMessage(program_.get(), request, kMaxOpeningRequestBytes, kForever).status();
    }
    return absl::CancelledError("the program did not come back");
  }

  absl::StatusOr<wire::OpenReply> Open(const wire::OpenRequest& request) {
    wire::OpenReply job;
    const Server::Call open = [&](const Server::Channel& tried, grpc::ClientContext& context) {
      return wire::Jobs::NewStub(tried)->Open(&context, request, &job);
    };
    absl::Status status = absl::UnavailableError("");
    if (channel_) {
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + kOpeningTimeout);
      status = FromGrpc(open(channel_, context));
    }
    // A connection can break, and on a busy machine miss its keepalive.
    for (int attempt = 0; attempt < kOpenAttempts && absl::IsUnavailable(status); ++attempt) {
      absl::StatusOr<Server::Channel> fresh = server_.Contact(open, kOpeningTimeout, true);
      status = fresh.status();
      channel_ = fresh.value_or(nullptr);
    }
    RETURN_IF_ERROR(status);
    return job;
  }

  absl::Status CarryJob(wire::OpenRequest request) {
    ASSIGN_OR_RETURN(auto ends, CreateChannel(kStreamRingBytes));
    std::unique_ptr<BulkDialer> dialer;
    if (wants_bulk_ && server_.credential()) {
      request.mutable_bulk()->set_staging_bytes(StagingArea::PossibleBytes());
      dialer = std::make_unique<BulkDialer>(server_.address(), *server_.credential());
    }
    wire::OpeningReply reply;
    ASSIGN_OR_RETURN(*reply.mutable_job(), Open(request));
    ASSIGN_OR_RETURN(auto area,
                     StagingArea::CreateFor(ends.first, reply.job().bulk().staging_bytes()));
    ASSIGN_OR_RETURN(const auto bridge, Bridge::Create(std::move(ends.second), std::move(area)));
    // Even if the program has gone by now, the daemon must hear that.
    if (!SendMessage(program_.get(), reply, ends.first.Descriptors(), kForever).ok())
      bridge->Close();
    ends.first = {};
    // Keeps no file system busy.
    [[maybe_unused]] const int moved = chdir("/");
    if (!reply.job().has_bulk()) dialer.reset();
    CarryStream({server_, reply.job(), std::move(dialer), std::move(channel_)}, request, *bridge,
                program_);
    return absl::OkStatus();
  }

  Fd program_;
  Server server_;
  const bool only_;
  const bool wants_bulk_;
  Server::Channel channel_;
};

}  // namespace

void Serve(Fd program) {
  wire::OpeningRequest request;
  auto fds = ReceiveMessage(program.get(), request, kMaxOpeningRequestBytes, kForever);
  if (!fds.ok()) return;
  Link link(std::move(program), request.route(), *std::move(fds));
  const absl::Status answered = link.Answer(std::move(request));
  if (!answered.ok() && link.program())
    SendRefusal<wire::OpeningReply>(link.program().get(), answered);
}

}  // namespace clutch::link

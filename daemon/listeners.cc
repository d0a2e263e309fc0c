#include "daemon/listeners.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "absl/strings/str_replace.h"
#include "daemon/log.h"
#include "daemon/users.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kMaxServerThreads = 4096;
constexpr int kMaxStreamsPerConnection = 32;
constexpr int kMaxArrivalsPerUser = 128;
constexpr size_t kMaxTicketBytes = 64;

std::unique_ptr<Endpoint> StartEndpoint(const Core& core, const Identify& identify,
                                        grpc::ServerBuilder& builder) {
  auto endpoint = std::make_unique<Endpoint>();
  endpoint->jobs = NewJobsService(core, identify);
  endpoint->admin = NewAdminService(core, identify);
  builder.RegisterService(endpoint->jobs.get()).RegisterService(endpoint->admin.get());
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxServerThreads));
  builder.SetMaxReceiveMessageSize(1 << 20);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxStreamsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMs / 4);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(kStreamRingBytes));
  endpoint->server = builder.BuildAndStart();
  return endpoint;
}

// Must come before a builder is made.
void EnableHealthAndReflection() {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

// gRPC writes "ipv4:1.2.3.4:5" and "ipv6:%5B::1%5D:5".
std::string PlainAddress(const std::string& peer) {
  return absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}});
}

absl::StatusOr<Fd> ListenAt(const std::string& path, int type, const Config& config) {
  struct stat existing = {};
  if (lstat(path.c_str(), &existing) == 0 && !S_ISSOCK(existing.st_mode)) {
    return absl::AlreadyExistsError(path + " exists and is not a socket");
  }
  const std::optional<gid_t> group = FindGroup(config.socket_group);
  if (!config.socket_group.empty() && !group) {
    return absl::NotFoundError("daemon.socket_group: there is no group " + config.socket_group);
  }
  unlink(path.c_str());
  // The socket has its final mode from the moment that it exists.
  const mode_t previous = umask(geteuid() != 0 ? 0177 : group ? 0117 : 0111);
  absl::StatusOr<Fd> socket = ListenUnix(path, type);
  umask(previous);
  if (socket.ok() && group && chown(path.c_str(), -1, *group) != 0) return SystemError(path);
  return socket;
}

Fd Accept(const Fd& socket) {
  Fd connection(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // The socket stays readable, so without a pause this would spin.
  if (!connection && (errno == EMFILE || errno == ENFILE)) std::this_thread::sleep_for(10ms);
  return connection;
}

}  // namespace

Endpoint::~Endpoint() {
  if (server) server->Shutdown(std::chrono::system_clock::now() + 200ms);
}

void Endpoint::ReportNotServing() const {
  server->GetHealthCheckService()->SetServingStatus(false);
}

absl::StatusOr<std::unique_ptr<Endpoint>> ListenWithTls(const Core& core,
                                                        const std::string& address, int& port) {
  ASSIGN_OR_RETURN(const Authority::ServerIdentity identity, core.authority.Identity());
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = identity.client_authority;
  tls.pem_key_cert_pairs.push_back({identity.key, identity.certificate});
  EnableHealthAndReflection();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::SslServerCredentials(tls), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const Identify identify =
      [&authority = core.authority](const grpc::ServerContext& context) -> absl::StatusOr<Caller> {
    const auto pems = context.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    absl::StatusOr<Caller> caller =
        authority.Recognize(pems.empty() ? "" : std::string(pems[0].begin(), pems[0].end()));
    if (!caller.ok()) return Refused(PlainAddress(context.peer()), caller.status());
    caller->address = PlainAddress(context.peer());
    return caller;
  };
  std::unique_ptr<Endpoint> endpoint = StartEndpoint(core, identify, builder);
  if (endpoint->server && port != 0) return endpoint;
  return absl::UnavailableError("cannot listen on " + address +
                                ": it is in use, or not an address of this machine");
}

LocalListener::LocalListener(const Core& core, std::string path)
    : jobs_(core.jobs), path_(std::move(path)), peers_(core.settings) {
  EnableHealthAndReflection();
  grpc::ServerBuilder builder;
  endpoint_ = StartEndpoint(
      core, [this](const grpc::ServerContext& context) { return peers_.Identify(context.peer()); },
      builder);
}

absl::StatusOr<std::unique_ptr<LocalListener>> LocalListener::Start(const Core& core,
                                                                    const std::string& path) {
  auto listener = std::make_unique<LocalListener>(core, path);
  if (!listener->endpoint_->server) return absl::InternalError("cannot start gRPC");
  const std::shared_ptr<const Config> config = core.settings.Get();
  ASSIGN_OR_RETURN(listener->companion_socket_,
                   ListenAt(path + kCompanionSuffix, SOCK_SEQPACKET, *config));
  ASSIGN_OR_RETURN(listener->rpc_socket_, ListenAt(path, SOCK_STREAM, *config));
  listener->thread_ = std::thread(&LocalListener::Run, listener.get());
  return listener;
}

LocalListener::~LocalListener() {
  if (rpc_socket_) unlink(path_.c_str());
  if (companion_socket_) unlink((path_ + kCompanionSuffix).c_str());
  stop_.Wake();
  if (thread_.joinable()) thread_.join();
}

void LocalListener::Run() {
  while (true) {
    std::vector<pollfd> watched;
    for (const Arrival& arrival : arrivals_) watched.push_back({arrival.connection.get(), POLLIN});
    const size_t first = watched.size();
    for (const int fd : {stop_.fd(), rpc_socket_.get(), companion_socket_.get()})
      watched.push_back({fd, POLLIN});
    poll(watched.data(), watched.size(), arrivals_.empty() ? -1 : 500);
    if (watched[first].revents != 0) return;
    for (size_t i = 0; i < first; ++i) {
      if (watched[i].revents != 0) TakeTicket(std::move(arrivals_[i]));
    }
    std::erase_if(arrivals_, [](const Arrival& arrival) {
      return !arrival.connection || Clock::now() > arrival.deadline;
    });
    if (watched[first + 1].revents != 0) AcceptRpc();
    if (watched[first + 2].revents != 0) AcceptCompanion();
  }
}

void LocalListener::AcceptRpc() {
  const Fd connection = Accept(rpc_socket_);
  if (!connection) return;
  if (absl::StatusOr<Fd> admitted = peers_.Admit(connection); admitted.ok()) {
    grpc::AddInsecureChannelFromFd(endpoint_->server.get(), admitted->Release());
  }
}

void LocalListener::AcceptCompanion() {
  Fd connection = Accept(companion_socket_);
  if (!connection) return;
  const uid_t uid = CredentialsOf(connection.get()).uid;
  if (std::ranges::count(arrivals_, uid, &Arrival::uid) < kMaxArrivalsPerUser) {
    arrivals_.push_back({std::move(connection), uid, Clock::now() + 10s});
  } else {
    const absl::Status refusal = Refused(
        UserName(uid), absl::ResourceExhaustedError("too many connections without a ticket"));
    SendPacket(connection.get(), Message(refusal)).IgnoreError();
  }
}

void LocalListener::TakeTicket(Arrival arrival) {
  const absl::StatusOr<Packet> ticket = ReceivePacket(arrival.connection.get(), kMaxTicketBytes);
  if (!ticket.ok()) return;
  auto job = jobs_.FindByTicket(ticket->bytes);
  if (job.ok() && (*job)->terms.caller.uid != arrival.uid)
    job = absl::PermissionDeniedError("the ticket is another user's");
  if (job.ok()) return (*job)->HandOver(std::move(arrival.connection));
  SendPacket(arrival.connection.get(), Message(Refused(UserName(arrival.uid), job.status())))
      .IgnoreError();
}

}  // namespace clutch::daemon

#include "daemon/rpc/endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "absl/strings/str_replace.h"
#include "daemon/config/log.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxServerThreads = 4096;
constexpr int kMaxStreamsPerConnection = 32;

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

}  // namespace

Endpoint::~Endpoint() {
  if (server) server->Shutdown(std::chrono::system_clock::now() + 200ms);
}

void Endpoint::ReportNotServing() const {
  server->GetHealthCheckService()->SetServingStatus(false);
}

void Endpoint::Serve(Fd connection) const {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
  parameters.fd = connection.Release();
  acceptor->HandleNewConnection(&parameters);
}

absl::StatusOr<Caller> RemoteCaller(const Authority& authority, const std::string& certificate,
                                    const std::string& address) {
  absl::StatusOr<Caller> caller = authority.Recognize(certificate, address);
  return caller.ok() ? std::move(caller) : Refused(address, caller.status());
}

std::unique_ptr<Endpoint> NewTlsEndpoint(const Core& core,
                                         const Authority::ServerIdentity& identity) {
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = identity.client_authority;
  tls.pem_key_cert_pairs.push_back({identity.key, identity.certificate});
  EnableHealthAndReflection();
  grpc::ServerBuilder builder;
  auto acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      grpc::SslServerCredentials(tls));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                             static_cast<int>(kOpeningTimeout / 1ms));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 2 * kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const Identify identify =
      [&authority = core.authority](const grpc::ServerContext& context) -> absl::StatusOr<Caller> {
    const auto pems = context.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    return RemoteCaller(authority, pems.empty() ? "" : std::string(pems[0].begin(), pems[0].end()),
                        PlainAddress(context.peer()));
  };
  std::unique_ptr<Endpoint> endpoint = StartEndpoint(core, identify, builder);
  endpoint->acceptor = std::move(acceptor);
  return endpoint;
}

std::unique_ptr<Endpoint> NewEndpoint(const Core& core, const Identify& identify) {
  EnableHealthAndReflection();
  grpc::ServerBuilder builder;
  return StartEndpoint(core, identify, builder);
}

}  // namespace clutch::daemon

#include "proto/servers.h"

#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <sys/socket.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/fd.h"
#include "proto/files.h"
#include "proto/pem.h"
#include "proto/protocol.h"

namespace clutch {
namespace {

std::vector<std::string> ListInEnvironment(const char* name) {
  const char* value = secure_getenv(name);
  std::vector<std::string> entries;
  for (const absl::string_view part :
       absl::StrSplit(value ? value : "", ',', absl::SkipWhitespace())) {
    const std::string entry(absl::StripAsciiWhitespace(part));
    if (std::ranges::find(entries, entry) == entries.end()) entries.push_back(entry);
  }
  return entries;
}

}  // namespace

bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  return colon != std::string::npos && colon != 0 && !absl::StrContains(address, '/') &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX;
}

absl::StatusOr<Credential> LoadCredential(const std::string& path) {
  const absl::StatusOr<std::string> pem = ReadFile(path, size_t{1} << 20);
  if (!pem.ok()) {
    return absl::UnauthenticatedError("cannot read the credential " + Message(pem.status()));
  }
  const PrivateKey key = ParsePrivateKey(*pem);
  Credential credential;
  Certificate own;
  for (const Certificate& certificate : ParseCertificates(*pem)) {
    if (key && EVP_PKEY_eq(X509_get0_pubkey(certificate.get()), key.get()) == 1) {
      own = certificate;
      credential.chain.insert(0, ToPem(certificate));
    } else {
      credential.pins_daemon |= CommonName(certificate).starts_with(kAuthorityPrefix);
      credential.authority += ToPem(certificate);
      if (X509_self_signed(certificate.get(), 0) != 1) credential.chain += ToPem(certificate);
    }
  }
  if (!own || credential.authority.empty()) {
    return absl::UnauthenticatedError(absl::StrCat(
        path, " is not a credential: it needs a private key, its certificate and the authority's"));
  }
  if (ValidUntil(own) <= std::time(nullptr)) {
    return absl::UnauthenticatedError(absl::StrCat(
        "the credential ", path, " expired on ",
        absl::FormatTime("%F %R UTC", absl::FromTimeT(ValidUntil(own)), absl::UTCTimeZone()),
        "; make a new one with `clutch grant`"));
  }
  credential.key = ToPem(key);
  return credential;
}

std::vector<std::string> CredentialFiles() { return ListInEnvironment("CLUTCH_CREDENTIALS"); }

std::vector<Server> Server::Configured() {
  const std::vector<std::string> addresses = ListInEnvironment("CLUTCH_SERVERS");
  return std::vector<Server>(addresses.begin(), addresses.end());
}

Server Server::System() { return Server(absl::StrCat("unix:", kSystemSocket)); }

std::string Server::socket_path() const { return address_.substr(address_.find(':') + 1); }

absl::StatusOr<Server::Channel> Server::Connect() const {
  if (local()) {
    // Connecting first means that an absent daemon costs none of gRPC's start-up.
    ASSIGN_OR_RETURN(Fd socket, ConnectUnix(socket_path(), SOCK_STREAM));
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(64 << 20);
    return grpc::CreateCustomInsecureChannelFromFd("clutchd", socket.Release(), arguments);
  }
  if (!credential_) return absl::UnauthenticatedError("no credential was chosen");
  grpc::ChannelArguments arguments;
  if (credential_->pins_daemon) arguments.SetSslTargetNameOverride(kPinnedServerName);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kStreamRingBytes);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kKeepaliveMs);  // Also the connect timeout.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      "dns:///" + address_,
      grpc::SslCredentials({credential_->authority, credential_->key, credential_->chain}),
      arguments);
}

absl::StatusOr<Server::Channel> Server::Contact(const Call& call) {
  const auto deadline = std::chrono::system_clock::now() + kContactTimeout;
  const auto attempt = [&]() -> absl::StatusOr<Channel> {
    ASSIGN_OR_RETURN(Channel channel, Connect());
    grpc::ClientContext context;
    context.set_deadline(deadline);
    const absl::Status status = FromGrpc(call(channel, context));
    if (absl::IsDeadlineExceeded(status)) return absl::UnavailableError("no answer in time");
    RETURN_IF_ERROR(status);
    return channel;
  };
  if (local() || credential_) return attempt();

  if (!IsHostAndPort(address_)) {
    return absl::InvalidArgumentError("an entry of CLUTCH_SERVERS must be unix:PATH or HOST:PORT");
  }
  std::string refusals;
  for (const std::string& path : CredentialFiles()) {
    absl::StatusOr<Credential> credential = LoadCredential(path);
    std::string refusal = Message(credential.status());
    if (credential.ok()) {
      credential_ = *std::move(credential);
      absl::StatusOr<Channel> channel = attempt();
      if (channel.ok()) return channel;
      credential_.reset();
      refusal = Message(channel.status());
      if (absl::StrContains(refusal, "Ssl handshake failed")) {
        refusal = absl::StrCat("the credential ", path, " is foreign: it is for another daemon");
      } else if (!absl::IsUnauthenticated(channel.status())) {
        return channel;
      }
    }
    absl::StrAppend(&refusals, refusals.empty() ? "" : "; ", refusal);
  }
  if (!refusals.empty()) return absl::UnauthenticatedError(refusals);
  return absl::UnauthenticatedError(
      "the credential is missing: set CLUTCH_CREDENTIALS to a file from `clutch grant`");
}

absl::Status FromGrpc(const grpc::Status& status) {
  std::string message = status.error_message();
  // gRPC puts its own bookkeeping ahead of the cause.
  const std::string preamble = "last error: UNKNOWN: ";
  if (const size_t at = message.find(preamble); at != std::string::npos) {
    message.erase(0, at + preamble.size());
  }
  return {static_cast<absl::StatusCode>(status.error_code()), message};
}

void PrepareGrpc() {
  // Debian builds Abseil with this check on, and it slows every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
}

}  // namespace clutch

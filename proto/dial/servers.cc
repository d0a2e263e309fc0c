#include "proto/dial/servers.h"

#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <malloc.h>
#include <openssl/x509.h>

#include <thread>

#include "absl/synchronization/mutex.h"
#include "proto/base/dates.h"
#include "proto/base/fd.h"
#include "proto/dial/probe.h"

namespace clutch {
namespace {

using namespace std::chrono_literals;

// A daemon that has not answered by then is probed.
constexpr auto kUsualAnswerTime = 300ms;
// How long it then has to accept the probe. TCP tries again after 1, 3 and 7 seconds.
constexpr std::chrono::milliseconds kAcceptTime = 1500ms;
constexpr std::chrono::milliseconds kOnlyDaemonsAcceptTime = 8s;

}  // namespace

std::vector<Server> Server::Configured() {
  const std::vector<std::string> addresses = ConfiguredAddresses();
  return std::vector<Server>(addresses.begin(), addresses.end());
}

absl::StatusOr<Server::Channel> Server::Connect(std::chrono::milliseconds connect_time) const {
  if (local()) {
    // Connecting first means that an absent daemon costs none of gRPC's start-up.
    ASSIGN_OR_RETURN(Fd socket, connection_ && *connection_
                                    ? std::move(*connection_)
                                    : ConnectUnix(SocketPathOf(address_), SOCK_STREAM));
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMaxCatalogBytes);
    return grpc::CreateCustomInsecureChannelFromFd("clutchd", socket.Release(), arguments);
  }
  if (!credential_) return absl::UnauthenticatedError("no credential was chosen");
  grpc::ChannelArguments arguments;
  if (credential_->pins_daemon) arguments.SetSslTargetNameOverride(kPinnedServerName);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kStreamRingBytes);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, static_cast<int>(connect_time.count()));
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      "dns:///" + address_,
      grpc::SslCredentials({credential_->authority, credential_->key, credential_->chain}),
      arguments);
}

absl::StatusOr<Server::Channel> Server::Attempt(const Call& call, std::chrono::seconds answer_time,
                                                bool only) const {
  // A daemon that restarts cuts the connections that it has accepted, and has the next one wait.
  absl::StatusOr<Channel> channel = CallOnce(call, answer_time, only);
  return absl::IsUnavailable(channel.status()) ? CallOnce(call, answer_time, only) : channel;
}

absl::StatusOr<Server::Channel> Server::CallOnce(const Call& call, std::chrono::seconds answer_time,
                                                 bool only) const {
  ASSIGN_OR_RETURN(Channel channel, Connect());
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + answer_time);
  std::jthread watchdog;
  std::promise<void> answered;
  if (!local()) {
    watchdog = std::jthread([&, answer = answered.get_future()] {
      if (answer.wait_for(kUsualAnswerTime) == std::future_status::ready) return;
      std::future<bool> accepted = ProbeConnection(address_);
      if (answer.wait_for(only ? kOnlyDaemonsAcceptTime : kAcceptTime) !=
              std::future_status::ready &&
          (accepted.wait_for(0s) != std::future_status::ready || !accepted.get())) {
        context.TryCancel();
      }
    });
  }
  const absl::Status status = FromGrpc(call(channel, context));
  answered.set_value();
  if (absl::IsCancelled(status)) return absl::DeadlineExceededError("it accepts no connection");
  if (absl::IsDeadlineExceeded(status)) return absl::DeadlineExceededError("no answer in time");
  RETURN_IF_ERROR(status);
  return channel;
}

absl::Status Server::CheckCertificate(const std::string& credential_path) const {
  std::future<TlsVerdicts> probe = ProbeCertificates(address_, *credential_);
  const TlsVerdicts verdicts = probe.wait_for(kOnlyDaemonsAcceptTime) == std::future_status::ready
                                   ? probe.get()
                                   : TlsVerdicts();
  const char* untimely = verdicts.on_server == X509_V_ERR_CERT_NOT_YET_VALID
                             ? "the daemon's certificate is not valid yet"
                         : verdicts.on_server == X509_V_ERR_CERT_HAS_EXPIRED
                             ? "the daemon's certificate has expired"
                         : verdicts.too_early ? "to the daemon, the credential is not valid yet"
                         : verdicts.too_late  ? "to the daemon, the credential has expired"
                                              : nullptr;
  if (untimely != nullptr) {
    return absl::UnauthenticatedError(absl::StrCat(untimely, ": ", kClockMayBeOff,
                                                   ", or this machine's, which says ",
                                                   FormatDateWithZone(absl::Now())));
  }
  if (verdicts.on_server == X509_V_OK) return absl::OkStatus();
  return absl::UnauthenticatedError(
      absl::StrCat("the credential ", credential_path, " is foreign: it is for another daemon"));
}

absl::StatusOr<Server::Channel> Server::Contact(const Call& call, std::chrono::seconds answer_time,
                                                bool only) {
  if (local() || credential_) return Attempt(call, answer_time, only);

  if (!IsHostAndPort(address_)) {
    return absl::InvalidArgumentError("an entry of CLUTCH_SERVERS must be unix:PATH or HOST:PORT");
  }
  if (credential_files_.empty()) credential_files_ = CredentialFilesFor(address_);
  std::string refusals;
  for (const std::string& path : credential_files_) {
    absl::StatusOr<Credential> credential = LoadCredential(path);
    absl::Status refusal = credential.status();
    if (credential.ok()) {
      credential_ = *std::move(credential);
      absl::StatusOr<Channel> channel = Attempt(call, answer_time, only);
      if (channel.ok()) return channel;
      if (absl::IsUnavailable(channel.status())) refusal = CheckCertificate(path);
      refusal.Update(channel.status());
      credential_.reset();
      if (!absl::IsUnauthenticated(refusal)) return refusal;
    }
    absl::StrAppend(&refusals, refusals.empty() ? "" : "; ", refusal.message());
  }
  if (!refusals.empty()) return absl::UnauthenticatedError(refusals);
  return absl::UnauthenticatedError(
      "the credential is missing: give a file from `clutch grant` to `clutch connect`, or set "
      "CLUTCH_CREDENTIALS");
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

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Message(status)};
}

void PrepareGrpc() {
  // A probe's thread may run on while the process exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  // Debian builds Abseil with this check on, and it slows every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC frees and takes a segment's worth of memory for each one. Giving that back to the kernel
  // each time costs a page fault for every 4 KiB that a bridge carries.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_ARENA_MAX, 2);
  if (getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
}

}  // namespace clutch

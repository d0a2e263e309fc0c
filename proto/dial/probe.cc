#include "proto/dial/probe.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <latch>
#include <thread>

#include "proto/dial/tls.h"

namespace clutch {
namespace {

using Socket = std::unique_ptr<BIO, decltype(&BIO_free_all)>;

Socket Dial(const std::string& address) {
  Socket socket(BIO_new_connect(address.c_str()), BIO_free_all);
  if (socket && BIO_do_connect(socket.get()) != 1) socket.reset();
  return socket;
}

// Returns once the thread runs, so that a busy machine's delay does not count against the probe.
template <typename Probe>
auto Detach(Probe probe) {
  std::packaged_task<decltype(probe())()> task(std::move(probe));
  auto result = task.get_future();
  const auto running = std::make_shared<std::latch>(1);
  std::thread([running, task = std::move(task)]() mutable {
    running->count_down();
    task();
  }).detach();
  running->wait();
  return result;
}

}  // namespace

std::future<bool> ProbeConnection(const std::string& address) {
  return Detach([address] { return Dial(address) != nullptr; });
}

std::future<TlsVerdicts> ProbeCertificates(const std::string& address,
                                           const Credential& credential) {
  return Detach([address, credential]() -> TlsVerdicts {
    Socket socket = Dial(address);
    const absl::StatusOr<TlsSettings> settings = SettingsFor(credential);
    if (!socket || !settings.ok()) return {};
    const std::unique_ptr<SSL, decltype(&SSL_free)> tls(SSL_new(settings->get()), SSL_free);
    // gRPC's end would close the connection without saying why.
    if (!tls || !AskForBulk(tls.get())) return {};
    BIO* const owned_by_tls = socket.release();
    SSL_set_bio(tls.get(), owned_by_tls, owned_by_tls);
    // The server's verdict comes after the handshake.
    if (char byte = 0; SSL_connect(tls.get()) == 1 &&
                       AwaitReadable(SSL_get_fd(tls.get()), std::chrono::seconds(2)))
      SSL_read(tls.get(), &byte, 1);
    const int reason = ERR_GET_REASON(ERR_peek_last_error());
    return {SSL_get_verify_result(tls.get()), reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE,
            reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED};
  });
}

}  // namespace clutch

#include "proto/dial/probe.h"

#include <openssl/ssl.h>

#include <latch>
#include <thread>

#include "proto/dial/pem.h"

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

std::future<int64_t> ProbeCertificate(const std::string& address, const std::string& authority) {
  return Detach([address, authority]() -> int64_t {
    Socket socket = Dial(address);
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> settings(
        SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
    if (!socket || !settings) return X509_V_OK;
    for (const Certificate& certificate : ParseCertificates(authority))
      X509_STORE_add_cert(SSL_CTX_get_cert_store(settings.get()), certificate.get());
    const std::unique_ptr<SSL, decltype(&SSL_free)> tls(SSL_new(settings.get()), SSL_free);
    if (!tls) return X509_V_OK;
    BIO* const owned_by_tls = socket.release();
    SSL_set_bio(tls.get(), owned_by_tls, owned_by_tls);
    SSL_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
    SSL_connect(tls.get());
    return SSL_get_verify_result(tls.get());
  });
}

}  // namespace clutch

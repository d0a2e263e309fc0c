#include "proto/dial/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include "proto/base/status_macros.h"
#include "proto/protocol.h"

namespace clutch {
namespace {

// Each way. Without it, each record of 16 KiB is a system call.
constexpr int kBufferBytes = 132 << 10;

// As ALPN lists it.
std::string ListedProtocol() {
  return static_cast<char>(std::string_view(kBulkProtocol).size()) + std::string(kBulkProtocol);
}

absl::Status TlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::UnavailableError(
      absl::StrCat("TLS failed: ", reason != nullptr ? reason : "the connection broke"));
}

}  // namespace

absl::StatusOr<TlsSettings> SettingsFor(const Credential& credential) {
  TlsSettings settings(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* own = settings.get();
  const std::vector<Certificate> chain = ParseCertificates(credential.chain);
  const PrivateKey key = ParsePrivateKey(credential.key);
  bool made = own != nullptr && key && !chain.empty() &&
              SSL_CTX_set_min_proto_version(own, TLS1_3_VERSION) &&
              SSL_CTX_set_ciphersuites(own, "TLS_AES_128_GCM_SHA256") &&
              SSL_CTX_set_num_tickets(own, 0) && SSL_CTX_use_certificate(own, chain[0].get()) &&
              SSL_CTX_use_PrivateKey(own, key.get());
  for (size_t i = 1; made && i < chain.size(); ++i)
    made = SSL_CTX_add1_chain_cert(own, chain[i].get());
  for (const Certificate& trusted : ParseCertificates(credential.authority))
    made = made && X509_STORE_add_cert(SSL_CTX_get_cert_store(own), trusted.get());
  if (!made) return TlsError();
  SSL_CTX_set_verify(own, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_mode(own, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_read_ahead(own, 1);
  SSL_CTX_set_default_read_buffer_len(own, kBufferBytes);
  SSL_CTX_set_alpn_select_cb(
      own,
      [](SSL*, const unsigned char** chosen, unsigned char* size, const unsigned char*, unsigned,
         void*) {
        *chosen = reinterpret_cast<const unsigned char*>(kBulkProtocol);
        *size = sizeof kBulkProtocol - 1;
        return SSL_TLSEXT_ERR_OK;
      },
      nullptr);
  return settings;
}

bool AskForBulk(SSL* tls) {
  const std::string list = ListedProtocol();
  return SSL_set_alpn_protos(tls, reinterpret_cast<const unsigned char*>(list.data()),
                             list.size()) == 0;
}

bool AsksForBulk(std::string_view client_hello) {
  // The whole extension: its number, its length, the list's length and the list.
  const std::string list = ListedProtocol();
  const auto size = static_cast<char>(list.size());
  return client_hello.contains(std::string{0, 16, 0, static_cast<char>(size + 2), 0, size} + list);
}

absl::StatusOr<std::unique_ptr<TlsSocket>> TlsSocket::Create(const TlsSettings& settings,
                                                             Fd socket) {
  std::unique_ptr<TlsSocket> made(new TlsSocket(std::move(socket), SSL_new(settings.get())));
  if (made->tls_ == nullptr || !SSL_set_fd(made->tls_, made->fd())) return TlsError();
  BIO* buffer = BIO_new(BIO_f_buffer());
  if (buffer == nullptr) return TlsError();
  BIO_up_ref(SSL_get_rbio(made->tls_));
  SSL_set0_wbio(made->tls_, buffer);
  BIO_push(buffer, SSL_get_rbio(made->tls_));
  if (BIO_set_write_buffer_size(buffer, kBufferBytes) <= 0) return TlsError();
  return made;
}

absl::StatusOr<std::unique_ptr<TlsSocket>> TlsSocket::ToDaemon(const TlsSettings& settings,
                                                               Fd socket, const std::string& name) {
  ASSIGN_OR_RETURN(auto made, Create(settings, std::move(socket)));
  SSL* tls = made->tls_;
  SSL_set_connect_state(tls);
  const bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), name.c_str());
  if (!AskForBulk(tls) || !(is_address || (SSL_set1_host(tls, name.c_str()) &&
                                           SSL_set_tlsext_host_name(tls, name.c_str()))))
    return TlsError();
  return made;
}

absl::StatusOr<std::unique_ptr<TlsSocket>> TlsSocket::FromClient(const TlsSettings& settings,
                                                                 Fd socket) {
  ASSIGN_OR_RETURN(auto made, Create(settings, std::move(socket)));
  SSL_set_accept_state(made->tls_);
  return made;
}

TlsSocket::~TlsSocket() { SSL_free(tls_); }

absl::StatusOr<int16_t> TlsSocket::Handshake() {
  ERR_clear_error();
  switch (SSL_get_error(tls_, SSL_do_handshake(tls_))) {
    case SSL_ERROR_NONE:
      return 0;
    case SSL_ERROR_WANT_READ:
      return POLLIN;
    case SSL_ERROR_WANT_WRITE:
      return POLLOUT;
    default:
      return TlsError();
  }
}

Certificate TlsSocket::peer() const { return {SSL_get1_peer_certificate(tls_), X509_free}; }

size_t TlsSocket::Moved(int result) {
  if (result > 0) return result;
  const int error = SSL_get_error(tls_, result);
  broken_ |= error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE;
  return 0;
}

size_t TlsSocket::Read(std::span<char> into) {
  return Moved(SSL_read(tls_, into.data(), static_cast<int>(into.size())));
}

size_t TlsSocket::Write(std::span<const char> bytes) {
  return broken_ ? 0 : Moved(SSL_write(tls_, bytes.data(), static_cast<int>(bytes.size())));
}

bool TlsSocket::Flush() {
  BIO* buffer = SSL_get_wbio(tls_);
  if (!broken_ && BIO_flush(buffer) > 0) return true;
  broken_ |= !BIO_should_retry(buffer);
  return false;
}

}  // namespace clutch

// Bulk connections' mutual TLS, on sockets that do not block.
#pragma once

#include <openssl/types.h>

#include "proto/base/fd.h"
#include "proto/dial/credential.h"
#include "proto/dial/pem.h"
#include "proto/transport/stream_socket.h"

namespace clutch {

using TlsSettings = std::shared_ptr<SSL_CTX>;

// For either end: it shows the key and chain, and trusts the authority alone.
absl::StatusOr<TlsSettings> SettingsFor(const Credential& credential);

// Before a client's handshake.
bool AskForBulk(SSL* tls);
// Whether the first record of a connection asks for a bulk connection, and not for gRPC.
bool AsksForBulk(std::string_view client_hello);

class TlsSocket final : public StreamSocket {
 public:
  // The daemon's certificate must have that name or address.
  static absl::StatusOr<std::unique_ptr<TlsSocket>> ToDaemon(const TlsSettings& settings, Fd socket,
                                                             const std::string& name);
  static absl::StatusOr<std::unique_ptr<TlsSocket>> FromClient(const TlsSettings& settings,
                                                               Fd socket);
  ~TlsSocket() override;

  // Goes on with the handshake. Gives the event to poll for, or zero once it is over.
  absl::StatusOr<int16_t> Handshake();
  Certificate peer() const;

  size_t Read(std::span<char> into) override;
  size_t Write(std::span<const char> bytes) override;
  bool Flush() override;
  int fd() const override { return socket_.get(); }
  bool broken() const override { return broken_; }

 private:
  static absl::StatusOr<std::unique_ptr<TlsSocket>> Create(const TlsSettings& settings, Fd socket);
  TlsSocket(Fd socket, SSL* tls) : socket_(std::move(socket)), tls_(tls) {}
  size_t Moved(int result);

  const Fd socket_;
  SSL* const tls_;
  bool broken_ = false;
};

}  // namespace clutch

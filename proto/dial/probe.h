// Finds out what gRPC does not say of a connection, or says only in words, by making another.
// Each probe has a thread of its own, which nobody need wait for.
#pragma once

#include <future>
#include <string>

#include "proto/dial/credential.h"

namespace clutch {

// Whether HOST:PORT accepts a connection.
std::future<bool> ProbeConnection(const std::string& address);

struct TlsVerdicts {
  // OpenSSL's, on the server's certificate; X509_V_OK if it shows none.
  int64_t on_server = 0;
  // The server has refused the client's as not yet valid, or as expired.
  bool too_early = false;
  bool too_late = false;
};
std::future<TlsVerdicts> ProbeCertificates(const std::string& address,
                                           const Credential& credential);

}  // namespace clutch

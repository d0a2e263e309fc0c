// Makes keys and certificates with OpenSSL.
#pragma once

#include <chrono>

#include "absl/status/statusor.h"
#include "proto/dial/pem.h"

namespace clutch::daemon {

struct Issued {
  PrivateKey key;
  Certificate certificate;
};

enum class Purpose { kAuthority, kServer, kClient };

// A new key, and a certificate for that one purpose. Without an `issuer`, it signs itself.
absl::StatusOr<Issued> Issue(Purpose purpose, const std::string& name,
                             std::chrono::seconds lifetime, const Issued* issuer);

std::string SerialOf(const Certificate& certificate);

}  // namespace clutch::daemon

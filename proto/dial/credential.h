// What a client proves itself with, and knows its daemon by. All parts are in PEM.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace clutch {

struct Credential {
  std::string key;
  std::string chain;
  std::string authority;
  // Issued by a daemon's own authority, so any address that reaches that daemon will do.
  bool pins_daemon = false;
};

absl::StatusOr<Credential> LoadCredential(const std::string& path);
absl::Time ExpiryOf(const Credential& credential);

// A credential's file can name its server, in a line that readers of PEM pass over.
std::string WithAddress(const std::string& pem, const std::string& address);
// Empty if it names none.
std::string AddressIn(const std::string& file_content);

}  // namespace clutch

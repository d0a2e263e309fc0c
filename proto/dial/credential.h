// What a client proves itself with, and knows its daemon by. All parts are in PEM.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace clutch {

struct Credential {
  std::string key;
  std::string chain;
  std::string authority;
  // Issued by a daemon's own authority, so any address that reaches that daemon will do.
  bool pins_daemon = false;
};

absl::StatusOr<Credential> LoadCredential(const std::string& path);

}  // namespace clutch

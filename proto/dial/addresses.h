// The daemons and credentials that the environment names. An address is unix:PATH or HOST:PORT.
#pragma once

#include <string>
#include <vector>

#include "proto/protocol.h"

namespace clutch {

// The entries of CLUTCH_SERVERS and of CLUTCH_CREDENTIALS.
std::vector<std::string> ConfiguredAddresses();
std::vector<std::string> CredentialFiles();

inline std::string SystemAddress() { return std::string("unix:") + kSystemSocket; }
inline bool IsLocal(const std::string& address) { return address.starts_with("unix:"); }
inline std::string SocketPathOf(const std::string& address) {
  return address.substr(address.find(':') + 1);
}
bool IsHostAndPort(const std::string& address);

}  // namespace clutch

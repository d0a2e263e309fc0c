// The daemons, devices and credentials that the environment names. An address is unix:PATH or
// HOST:PORT.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/protocol.h"

namespace clutch {

// The entries of CLUTCH_SERVERS and of CLUTCH_CREDENTIALS.
std::vector<std::string> ConfiguredAddresses();
std::vector<std::string> CredentialFiles();
// Those that a job can move to: also the ones that `clutch run --wait` was given, and did not
// choose.
std::vector<std::string> AddressesForMoves();
inline constexpr char kOtherServersVariable[] = "CLUTCH_WAITED_AT";

// What CLUTCH_DEVICES says. With neither, it is all of them.
struct DeviceChoice {
  bool any = false;
  std::vector<uint64_t> ids;
};
absl::StatusOr<DeviceChoice> ConfiguredDevices();

inline std::string SystemAddress() { return std::string("unix:") + kSystemSocket; }
inline bool IsLocal(const std::string& address) { return address.starts_with("unix:"); }
inline std::string SocketPathOf(const std::string& address) {
  return address.substr(address.find(':') + 1);
}
bool IsHostAndPort(const std::string& address);

}  // namespace clutch

// The daemons, devices and credentials that the environment names, or else `clutch connect` has
// remembered. An address is unix:PATH or HOST:PORT.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/protocol.h"

namespace clutch {

// The entries of CLUTCH_SERVERS. Without it, the remembered servers if there are any, after the
// system's daemon if that is expected.
std::vector<std::string> ConfiguredAddresses();
// The entries of CLUTCH_CREDENTIALS.
std::vector<std::string> CredentialFiles();
// Those, or else that server's remembered one, or else all that are remembered.
std::vector<std::string> CredentialFilesFor(const std::string& address);
// Where this user's copy of a server's credential is kept. Its being there remembers the server.
std::filesystem::path RememberedCredential(const std::string& address);
// Whether one is installed, or has run since the machine started.
bool ExpectsSystemDaemon();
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
// For one that is to be written down.
absl::Status CheckRemoteAddress(const std::string& address);

}  // namespace clutch

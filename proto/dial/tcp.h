// TCP sockets by HOST:PORT. They do not block, and send small writes at once.
#pragma once

#include <string>
#include <vector>

#include "proto/base/fd.h"

namespace clutch {

// Without the brackets of an IPv6 address.
std::string HostOf(const std::string& address);

// Each of the host's addresses gets that long.
absl::StatusOr<Fd> ConnectTcp(const std::string& address, std::chrono::milliseconds timeout);

// On each of the host's addresses that this machine has. A wildcard stands for both families. Also
// gives the port, which the system picks if `address` ends in ":0".
absl::StatusOr<std::vector<Fd>> ListenTcp(const std::string& address, int& port);

// Empty if there is no connection to take.
Fd AcceptTcp(const Fd& listener);

// As HOST:PORT.
std::string PeerOf(int socket);

}  // namespace clutch

#pragma once

#include <string>

#include "proto/base/fd.h"

namespace clutch::client {

// Starts a program that lies in the ICD's folder, with this socket as its standard input and no
// other descriptor. It has a process group of its own, and this process gets neither a child nor a
// SIGCHLD. It needs no lock.
absl::Status SpawnDetached(const std::string& name, const Fd& socket);

}  // namespace clutch::client

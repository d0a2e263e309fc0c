#pragma once

#include "absl/status/status.h"
#include "daemon/worker/abi/control.pb.h"

namespace clutch::worker {

inline constexpr char kSandboxScratch[] = "/tmp";
inline constexpr char kSandboxCache[] = "/cache";

// Confines this process, which the daemon started in new namespaces and which has one thread. It
// gets a file system of only what `sandbox` lists, loses every privilege, and gains a system call
// filter. With no `cache_folder`, the build cache lives in memory.
absl::Status EnterSandbox(const wire::Sandbox& sandbox, const std::string& cache_folder);

}  // namespace clutch::worker

#include "daemon/launch/cgroups.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "daemon/config/log.h"
#include "daemon/launch/footprint.h"
#include "daemon/launch/host_memory.h"
#include "daemon/launch/kernel_files.h"

namespace clutch::daemon {
namespace {

// systemd marks those that it leaves to their service. Any other belongs to someone else, even if
// root can write there.
bool IsDelegated(const std::filesystem::path& group) {
  return std::ranges::any_of(std::array{"user.delegate", "trusted.delegate"},
                             [&](const char* name) {
                               char value = 0;
                               return getxattr(group.c_str(), name, &value, 1) == 1 && value == '1';
                             });
}

bool MakeCgroup(const std::filesystem::path& folder) {
  return mkdir(folder.c_str(), 0755) == 0 || errno == EEXIST;
}

}  // namespace

std::filesystem::path OwnCgroup() {
  const std::string lines = ReadFile("/proc/self/cgroup").value_or("");
  for (absl::string_view line : absl::StrSplit(lines, '\n')) {
    if (absl::ConsumePrefix(&line, "0::"))
      return "/sys/fs/cgroup" + std::string(absl::StripSuffix(line, "/"));
  }
  return {};
}

WorkerCgroup::~WorkerCgroup() {
  WriteKernelFile(folder_ / "cgroup.kill", 1);
  rmdir(folder_.c_str());
}

void WorkerCgroup::LimitMemory(std::optional<uint64_t> bytes) {
  if (limit_.exchange(bytes.value_or(0)) != bytes.value_or(0))
    WriteKernelFile(folder_ / "memory.max", bytes ? std::to_string(*bytes) : "max");
}

bool WorkerCgroup::RanOutOfMemory() const {
  return KernelFile(folder_ / "memory.events")["oom_kill "] != 0;
}

Cgroups::Cgroups() {
  std::filesystem::path own = OwnCgroup();
  // After a restart, it is in its leaf already.
  if (own.filename() == "daemon" && !IsDelegated(own)) own = own.parent_path();
  if (own.empty() || !IsDelegated(own)) return;
  const std::filesystem::path workers = own / "workers";
  const auto enable = [](const std::filesystem::path& group) {
    return WriteKernelFile(group / "cgroup.subtree_control", "+memory +pids");
  };
  if (!MakeCgroup(own / "daemon") || !WriteKernelFile(own / "daemon/cgroup.procs", 0) ||
      !enable(own) || !MakeCgroup(workers) || !enable(workers)) {
    Log(Message(SystemError("workers get no cgroups under ", own.string())));
    return;
  }
  const uint64_t total = MeasureHostMemory().total_bytes;
  WriteKernelFile(workers / "memory.max", HostMemory{total, total}.spare_bytes());
  workers_ = workers;
  Log("workers have cgroups under " + workers.string());
}

std::unique_ptr<WorkerCgroup> Cgroups::Create() {
  if (!delegated()) return nullptr;
  std::filesystem::path folder;
  // Those from before a restart keep their numbers.
  while (mkdir((folder = workers_ / std::to_string(next_++)).c_str(), 0755) != 0) {
    if (errno != EEXIST) return nullptr;
  }
  WriteKernelFile(folder / "memory.oom.group", 1);
  // With room for the watchdog to see its own limit passed, and to name it.
  WriteKernelFile(folder / "pids.max", 2 * Footprint::kMaxThreads);
  return std::make_unique<WorkerCgroup>(folder);
}

}  // namespace clutch::daemon

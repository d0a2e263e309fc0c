#include "daemon/launch/footprint.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "daemon/launch/kernel_files.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

// Enough to show that a limit is passed, without following a fork bomb to its end.
constexpr size_t kMaxEntries = 1024;

std::vector<fs::path> NumberedEntries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end;
       !error && entry != end && entries.size() < kMaxEntries; entry.increment(error)) {
    if (absl::ascii_isdigit(entry->path().filename().string().front()))
      entries.push_back(entry->path());
  }
  return entries;
}

// Shared memory that it has made itself. What it uses of its client's counts as mapped.
uint64_t MemoryFileBytes(const fs::path& process, std::optional<uid_t> client,
                         std::set<ino_t>& seen) {
  uint64_t bytes = 0;
  for (const fs::path& fd : NumberedEntries(process / "fd")) {
    std::error_code ignored;
    struct stat file = {};
    const std::string name = fs::read_symlink(fd, ignored);
    if (!name.starts_with("/memfd:") || stat(fd.c_str(), &file) != 0) continue;
    const bool is_clients = file.st_uid == client && name.starts_with("/memfd:clutch-buffer");
    if (!is_clients && seen.insert(file.st_ino).second) bytes += file.st_blocks * 512;
  }
  return bytes;
}

}  // namespace

Footprint MeasureFootprint(pid_t worker, bool sandboxed, bool with_files,
                           std::optional<uid_t> client) {
  const fs::path own = absl::StrCat("/proc/", worker);
  Footprint footprint;
  std::set<ino_t> seen;
  for (const fs::path& process :
       sandboxed ? NumberedEntries(own / "root/proc") : std::vector{own}) {
    const KernelFile status(process / "status");
    ++footprint.processes;
    footprint.threads += status["Threads:"];
    const uint64_t bytes = 1024 * (status["RssAnon:"] + status["RssShmem:"] + status["VmSwap:"]);
    footprint.host_bytes += bytes;
    if (with_files) footprint.host_bytes += MemoryFileBytes(process, client, seen);
  }
  struct statvfs scratch = {};
  if (with_files && sandboxed && statvfs((own / "root/tmp").c_str(), &scratch) == 0) {
    footprint.host_bytes += (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize;
  }
  return footprint;
}

uint64_t CpuTimeNs(pid_t pid) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) return 0;
  return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
}

}  // namespace clutch::daemon

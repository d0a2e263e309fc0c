// Workers' cgroups, where the daemon has been delegated one of version 2:
//
//   the daemon's own/ daemon/
//                     workers/ N/    one for each; together they leave the host a reserve
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>

namespace clutch::daemon {

// Its folder. Empty without version 2.
std::filesystem::path OwnCgroup();

class WorkerCgroup {
 public:
  explicit WorkerCgroup(std::filesystem::path folder) : folder_(std::move(folder)) {}
  WorkerCgroup(const WorkerCgroup&) = delete;
  WorkerCgroup& operator=(const WorkerCgroup&) = delete;
  // Its worker must have been waited for.
  ~WorkerCgroup();

  const std::filesystem::path& folder() const { return folder_; }
  // A process that writes 0 there joins it.
  std::string procs_file() const { return folder_ / "cgroup.procs"; }
  void LimitMemory(std::optional<uint64_t> bytes);
  // Whether the kernel has killed in it for lack of memory.
  bool RanOutOfMemory() const;

 private:
  const std::filesystem::path folder_;
  std::atomic<uint64_t> limit_ = UINT64_MAX;
};

class Cgroups {
 public:
  // Moves this process to its leaf. Call it before there is any worker.
  Cgroups();

  bool delegated() const { return !workers_.empty(); }
  // Null if there can be none.
  std::unique_ptr<WorkerCgroup> Create();

 private:
  std::filesystem::path workers_;
  std::atomic<uint64_t> next_ = 1;
};

}  // namespace clutch::daemon

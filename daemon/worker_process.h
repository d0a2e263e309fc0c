// The daemon's handle on one worker, and the launcher that starts them.
#pragma once

#include <condition_variable>
#include <csignal>
#include <deque>
#include <future>
#include <thread>

#include "daemon/config.h"
#include "daemon/state_folder.h"
#include "daemon/worker/status_page.h"
#include "proto/control.pb.h"
#include "proto/files.h"
#include "proto/shared_memory.h"

namespace clutch::daemon {

class WorkerProcess {
 public:
  // Kills it, and waits for it.
  ~WorkerProcess();

  pid_t pid() const { return pid_; }
  int control() const { return control_.get(); }
  // Readable once the process has ended.
  int pidfd() const { return pidfd_.get(); }
  bool sandboxed() const { return !scratch_; }
  bool has_disk_cache() const { return has_disk_cache_; }
  worker::StatusPage& status() const {
    return *reinterpret_cast<worker::StatusPage*>(status_page_.data());
  }

  absl::Status Send(const wire::ToWorker& message, std::span<const int> fds = {}) const;
  absl::StatusOr<wire::FromWorker> Receive(std::chrono::milliseconds timeout) const;
  // To it and to all that it has started.
  void Signal(int signal) const;
  // Once it has ended: how, and its last words on standard error. Empty for a clean exit.
  std::string DescribeEnd() const;

 private:
  friend class Launcher;

  pid_t pid_ = -1;
  Fd pidfd_;
  Fd control_;
  Fd errors_;
  Mapping status_page_;
  std::optional<TemporaryFolder> scratch_;
  bool has_disk_cache_ = false;
};

class Launcher {
 public:
  Launcher(const Settings& settings, const StateFolder& state);
  ~Launcher();

  // `setup` has the drivers and what the sandbox must admit for them; this adds the rest. A worker
  // with no `tenant` keeps its build cache in memory. A sandbox that cannot be made is
  // PermissionDenied.
  absl::StatusOr<std::unique_ptr<WorkerProcess>> Launch(wire::WorkerSetup setup,
                                                        const std::string& tenant);

  bool sandboxes() const { return sandboxes_; }
  void DisableSandbox() { sandboxes_ = false; }
  bool CanCacheOnDisk() const;

 private:
  absl::Status CompleteSetup(wire::WorkerSetup& setup, const std::string& tenant,
                             WorkerProcess& worker) const;
  void RunTasks();

  const Settings& settings_;
  const StateFolder& state_;
  const std::string program_ = InstallPrefix() / "lib/clutch/clutch-worker";
  std::atomic<bool> sandboxes_;

  // A worker is killed when the thread that started it ends, so one lasting thread starts them all.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<absl::Status()>> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace clutch::daemon

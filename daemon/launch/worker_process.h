// The daemon's handle on one worker.
#pragma once

#include <csignal>

#include "daemon/config/handover.h"
#include "daemon/launch/cgroups.h"
#include "daemon/worker/abi/control.pb.h"
#include "daemon/worker/abi/status_page.h"
#include "proto/base/files.h"
#include "proto/transport/shared_memory.h"

namespace clutch::daemon {

class WorkerProcess {
 public:
  static constexpr int kNoNamespacesStatus = 126;

  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Inherit(const wire::Handover::Worker& from);
  void Bequeath(wire::Handover::Worker& to) const;

  // Kills it, and waits for it.
  ~WorkerProcess();

  pid_t pid() const { return pid_; }
  int control() const { return control_.get(); }
  // Readable once the process has ended.
  int pidfd() const { return pidfd_.get(); }
  bool sandboxed() const { return !scratch_; }
  // Null where cgroups are not delegated.
  WorkerCgroup* cgroup() const { return cgroup_.get(); }
  worker::StatusPage& status() const {
    return *reinterpret_cast<worker::StatusPage*>(status_page_.data());
  }

  absl::Status Send(const wire::ToWorker& message, std::span<const int> fds = {}) const;
  absl::StatusOr<wire::FromWorker> Receive(std::chrono::milliseconds timeout,
                                           std::vector<Fd>* fds = nullptr) const;
  // Has it look at its status page.
  void Wake() const;
  // To it and to all that it has started.
  void Signal(int signal) const;
  // Has the kernel count that many thousandths of the host's memory as its own.
  void AdjustOomScore(uint64_t thousandths) const;
  // Once it has ended: how, and its last words on standard error. Empty for a clean exit.
  std::string DescribeEnd() const;
  bool crashed() const;
  bool failed_to_enter_namespaces() const;

 private:
  friend class Launcher;

  absl::Status MapStatusPage(Fd file);

  pid_t pid_ = -1;
  Fd pidfd_;
  Fd control_;
  Fd errors_;
  Fd status_file_;
  Mapping status_page_;
  std::optional<TemporaryFolder> scratch_;
  std::unique_ptr<WorkerCgroup> cgroup_;
  // Its build cache, if that is on disk.
  Fd cache_;
};

}  // namespace clutch::daemon

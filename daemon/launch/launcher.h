// Starts workers, each in namespaces of its own.
#pragma once

#include "daemon/config/settings.h"
#include "daemon/config/state_folder.h"
#include "daemon/launch/worker_process.h"
#include "proto/base/serial_executor.h"

namespace clutch::daemon {

class Launcher {
 public:
  // A worker is killed when the thread that started it ends, so `starter` must be the one that
  // outlasts a restart.
  Launcher(const Settings& settings, const StateFolder& state, SerialExecutor& starter)
      : settings_(settings),
        state_(state),
        sandboxes_(settings.Get()->sandbox),
        starter_(starter) {}

  // `setup` has the drivers and what the sandbox must admit for them; this adds the rest. A worker
  // with no `tenant` keeps its build cache in memory. A sandbox that cannot be made is
  // PermissionDenied.
  absl::StatusOr<std::unique_ptr<WorkerProcess>> Launch(wire::WorkerSetup setup,
                                                        const std::string& tenant);

  bool sandboxes() const { return sandboxes_; }
  void DisableSandbox() { sandboxes_ = false; }
  // Whether a new worker would get the same build cache.
  bool HasCurrentCache(const WorkerProcess& worker, const std::string& tenant) const;
  // For one that has crashed: drivers do when a file in their cache is damaged, and again each
  // time.
  void DistrustCache(const WorkerProcess& worker, const std::string& tenant) const;

 private:
  bool CanCacheOnDisk() const;
  absl::Status CompleteSetup(wire::WorkerSetup& setup, const std::string& tenant,
                             WorkerProcess& worker) const;

  const Settings& settings_;
  const StateFolder& state_;
  const std::string program_ = InstallPrefix() / "lib/clutch/clutch-worker";
  std::atomic<bool> sandboxes_;
  Cgroups cgroups_;
  SerialExecutor& starter_;
};

}  // namespace clutch::daemon

// Finds out whether the installed version could take over this daemon's jobs.
#pragma once

#include "daemon/jobs/mover.h"
#include "daemon/succession.h"

namespace clutch::daemon {

class Trials {
 public:
  Trials(const Succession& succession, const Hardware& hardware, const JobTable& jobs,
         const std::atomic<bool>& stopping)
      : succession_(succession), hardware_(hardware), jobs_(jobs), stopping_(stopping) {}

  // One at a time, and none after one has been passed.
  absl::Status Run(const std::string& metrics_listen, const Watcher& watcher);
  // What the version that has passed is to start with, if one has.
  std::optional<wire::Handover> Passed();
  // While jobs run, the drivers must be taken to be as they were.
  absl::Status DescribeDevices(wire::Handover& to) const;

  // For the version on trial.
  static absl::Status CheckDevices(const wire::Handover& terms, const Inventory& inventory,
                                   Launcher& launcher);

 private:
  const Succession& succession_;
  const Hardware& hardware_;
  const JobTable& jobs_;
  const std::atomic<bool>& stopping_;
  // Held for a whole trial.
  std::mutex mutex_;
  std::optional<wire::Handover> passed_;
};

}  // namespace clutch::daemon

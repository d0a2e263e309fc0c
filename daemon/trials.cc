#include "daemon/trials.h"

#include "daemon/config/log.h"
#include "proto/base/text.h"

namespace clutch::daemon {

absl::Status Trials::DescribeDevices(wire::Handover& to) const {
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  to.set_fingerprint(inventory->catalog.fingerprint());
  *to.mutable_device_names() = {inventory->names.begin(), inventory->names.end()};
  to.set_has_devices(!inventory->devices.empty());
  const RunningJobs running = jobs_.Running();
  if (!running.empty()) {
    to.set_keeps_probes(true);
    *to.mutable_probes() = {inventory->probes.begin(), inventory->probes.end()};
  }
  for (const auto& job : running) {
    if (job->inventory->catalog.fingerprint() != to.fingerprint())
      return absl::FailedPreconditionError(absl::StrCat("the devices have changed since job ",
                                                        job->terms.id, " started; pause it first"));
  }
  return absl::OkStatus();
}

absl::Status Trials::CheckDevices(const wire::Handover& terms, const Inventory& inventory,
                                  Launcher& launcher) {
  if (inventory.devices.empty() && terms.has_devices())
    return absl::FailedPreconditionError("it finds no device: " + inventory.problems.front());
  if (!terms.keeps_probes()) return absl::OkStatus();
  if (inventory.catalog.fingerprint() != terms.fingerprint())
    return absl::FailedPreconditionError(
        "its devices are not those that the jobs run on; pause those first");
  return TryWorker(launcher, inventory);
}

absl::Status Trials::Run(const std::string& metrics_listen, const Watcher& watcher) {
  const std::unique_lock alone(mutex_, std::try_to_lock);
  if (!alone || passed_ || stopping_)
    return absl::FailedPreconditionError("the daemon is restarting or stopping already");
  wire::Handover terms;
  terms.set_metrics_listen(metrics_listen);
  RETURN_IF_ERROR(DescribeDevices(terms));
  wire::Stage stage;
  stage.set_doing("trying the installed version");
  absl::StatusOr<wire::Handover> tried =
      succession_.Try(std::move(terms), [&] { return !stopping_ && watcher(stage); });
  if (tried.ok()) {
    passed_ = *std::move(tried);
    return absl::OkStatus();
  }
  const std::string why = "the daemon stays as it is, since the installed version cannot start: " +
                          Message(tried.status());
  Log(why);
  return absl::FailedPreconditionError(Printable(why, 2048));
}

std::optional<wire::Handover> Trials::Passed() {
  const std::scoped_lock lock(mutex_);
  return passed_;
}

}  // namespace clutch::daemon

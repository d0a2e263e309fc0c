// Keeps the inventory current as cards are reset, vanish and return.
#pragma once

#include "daemon/devices/inventory.h"

namespace clutch::daemon {

class Hardware {
 public:
  // Told of each card whose work is lost.
  using FaultHandler = std::function<void(const gpu::PciAddress&, const std::string& cause)>;

  Hardware(Launcher& launcher, Settings& settings, std::vector<std::string> libraries)
      : launcher_(launcher),
        settings_(settings),
        libraries_(std::move(libraries)),
        turns_(settings.Get()->turns) {}

  // With `known` probes, no driver is loaded. `names` are from before a restart.
  absl::Status Start(FaultHandler on_fault, std::optional<Probes> known, DeviceNames names);

  // A new object after every fault, so that no worker from before it is used again.
  std::shared_ptr<const Inventory> inventory() const;
  // Asks cards how they are, which keeps them awake. One that sleeps has no news.
  void CheckHealth(const std::function<bool(const gpu::PciAddress&)>& wanted = nullptr);
  // Looks for cards that have come or gone.
  void Rescan();
  // With the cards' sensors.
  wire::DeviceList Describe();

 private:
  using Cards = std::map<gpu::PciAddress, std::shared_ptr<gpu::Monitor>>;

  absl::Status Survey(bool even_if_unchanged, std::optional<Probes> known = {});

  Launcher& launcher_;
  Settings& settings_;
  const std::vector<std::string> libraries_;
  const std::optional<bool> turns_;
  FaultHandler on_fault_;
  // Held while drivers are probed, which is slow.
  Mutex survey_mutex_;
  std::vector<std::string> card_problems_ ABSL_GUARDED_BY(survey_mutex_);

  mutable Mutex mutex_;
  Cards cards_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Inventory> inventory_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

// Keeps the inventory current as cards are reset, vanish and return.
#pragma once

#include "daemon/inventory.h"

namespace clutch::daemon {

class Hardware {
 public:
  // Told of each card whose work is lost.
  using FaultHandler = std::function<void(const gpu::amd::PciAddress&, const std::string& cause)>;

  Hardware(Launcher& launcher, std::vector<std::string> libraries)
      : launcher_(launcher), libraries_(std::move(libraries)) {}

  absl::Status Start(FaultHandler on_fault);

  // A new object after every fault, so that no worker from before it is used again.
  std::shared_ptr<const Inventory> inventory() const;
  // Asks each card how it is. That wakes one which is asleep.
  void CheckHealth();
  // Looks for cards that have come or gone.
  void Rescan();
  // With the cards' sensors.
  wire::DeviceList Describe();

 private:
  using Cards = std::map<gpu::amd::PciAddress, std::shared_ptr<gpu::amd::Card>>;

  absl::Status Survey(bool even_if_unchanged);

  Launcher& launcher_;
  const std::vector<std::string> libraries_;
  FaultHandler on_fault_;
  // Held while drivers are probed, which is slow.
  std::mutex survey_mutex_;
  std::vector<std::string> card_problems_;

  mutable std::mutex mutex_;
  Cards cards_;
  std::shared_ptr<const Inventory> inventory_;
};

}  // namespace clutch::daemon

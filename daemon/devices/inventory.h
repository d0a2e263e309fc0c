// The devices that the daemon serves, as of one look at the machine.
#pragma once

#include "daemon/launch/launcher.h"
#include "gpu-backend/monitor.h"

namespace clutch::daemon {

struct ServedDevice {
  // It keeps buffers in memory of its own.
  bool discrete() const {
    return !is_cpu && !summary.shares_host_memory() && !summary.integrated();
  }

  // The fields that do not change.
  wire::DeviceSummary summary;
  bool is_cpu = false;
  std::optional<gpu::PciAddress> card;
  // The device node that leads to it, where its driver has one for each.
  std::string node;
  // Those of the devices that come before it in its driver's list, served or not.
  std::vector<std::string> earlier_nodes;
  // For buffers, as its driver reports. An APU's is more than its card's.
  uint64_t capacity = 0;
};

using Probes = std::vector<wire::Probe>;
// Names that last when other cards come or go, such as "0000:03:00.0-1". Device N's is at N - 1.
using DeviceNames = std::vector<std::string>;

struct Inventory {
  // For a worker that may use only these devices: bit N - 1 stands for device N.
  wire::WorkerSetup SetupFor(uint64_t allowed) const;
  // Null if there is none.
  const ServedDevice* Find(uint64_t id) const;
  // A CPU is offered only where there has been no GPU.
  OfferedDevices OfferedToPods() const;

  Probes probes;
  wire::Catalog catalog;
  // By id. That of a card which has gone is kept for it, since jobs, quotas and drains go by ids.
  std::vector<ServedDevice> devices;
  DeviceNames names;
  wire::WorkerSetup setup;
  // A worker that has loaded the drivers keeps awake a card that could sleep.
  bool keeps_a_card_awake = false;
  std::vector<std::string> problems;
  // Each keeps a card out of service, and is not among the others.
  std::vector<std::string> card_problems;
};

// Loads each driver in a worker of its own, so that a broken one spoils no other. Fails only if the
// sandbox cannot be set up. Unless `turns` says whether GPUs take turns, that is measured.
absl::StatusOr<Probes> ProbeDrivers(Launcher& launcher, const std::vector<std::string>& libraries,
                                    const std::vector<gpu::CardInfo>& cards,
                                    std::optional<bool> turns);
// Devices that are among `earlier` keep their ids.
Inventory TakeInventory(Probes probes, const std::vector<gpu::CardInfo>& cards,
                        std::optional<bool> turns, DeviceNames earlier);
// Whether a worker gets as far as waiting for a job.
absl::Status TryWorker(Launcher& launcher, const Inventory& inventory);

}  // namespace clutch::daemon

// What a worker's sandbox admits for a set of drivers and devices.
#pragma once

#include <set>

#include "daemon/worker/abi/control.pb.h"
#include "gpu-backend/monitor.h"
#include "gpu-backend/opencl/quirks.h"

namespace clutch::daemon {

struct Admitted {
  std::vector<std::string> libraries;
  std::vector<gpu::Node> amd_cards;
  std::set<gpu::KernelInterface> interfaces;
};

wire::Sandbox PlanSandbox(const Admitted& admitted);

// The node that leads to this device alone, by its PCI address. Empty if none is known.
std::string NodeOf(const InfoMap& device);

}  // namespace clutch::daemon

// What a worker's sandbox admits for a set of drivers and devices.
#pragma once

#include <span>

#include "gpu-backend/amd/card.h"
#include "proto/control.pb.h"

namespace clutch::daemon {

struct Admitted {
  std::vector<std::string> libraries;
  std::vector<gpu::amd::Node> amd_cards;
  // ROCm needs the kernel's compute interface; Mesa does not.
  bool kfd = false;
  bool nvidia = false;
  // Render nodes that are neither AMD's nor NVIDIA's.
  bool other_render_nodes = false;
};

wire::Sandbox PlanSandbox(const Admitted& admitted);

}  // namespace clutch::daemon

// AMD GPUs as the kernel's amdgpu driver shows them, through libdrm.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "gpu-backend/monitor.h"

struct amdgpu_device;
struct amdgpu_context;

namespace clutch::gpu::amd {

inline constexpr uint32_t kVendorId = 0x1002;

// The render nodes of AMD's PCI devices, in the order in which libdrm lists them to drivers too.
std::vector<Node> FindNodes();

// Those of the further partitions of cards that are divided. They are platform devices.
std::vector<std::string> FindPartitionNodes();

class Card final : public Monitor {
 public:
  static absl::StatusOr<std::unique_ptr<Card>> Open(const Node& node);
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card() override;

  const CardInfo& info() const override { return info_; }
  bool IsAsleep() const override;
  Sensors ReadSensors() const override;
  Health CheckHealth() override;

 private:
  Card() = default;

  CardInfo info_;
  amdgpu_device* device_ = nullptr;
  // The kernel reports resets only to a context that existed before them.
  amdgpu_context* witness_ = nullptr;
  // Made after the latest reset. The first stays, since a reset is counted before its loss is.
  amdgpu_context* later_witness_ = nullptr;
};

}  // namespace clutch::gpu::amd

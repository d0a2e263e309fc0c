// AMD GPUs as the kernel's amdgpu driver shows them, through libdrm.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

struct amdgpu_device;
struct amdgpu_context;

namespace clutch::gpu::amd {

inline constexpr uint32_t kVendorId = 0x1002;

struct PciAddress {
  uint32_t domain = 0;
  uint32_t bus = 0;
  uint32_t device = 0;
  uint32_t function = 0;

  std::string ToString() const;
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with zero.
  auto operator<=>(const PciAddress&) const = default;
};

struct Node {
  std::string path;
  PciAddress pci;
};

// The render nodes of AMD's PCI devices, in the order in which libdrm lists them to drivers too.
std::vector<Node> FindNodes();

struct CardInfo {
  Node node;
  std::string name;
  std::string family;
  uint32_t compute_units = 0;
  uint64_t vram_bytes = 0;
  uint64_t gtt_bytes = 0;
  bool integrated = false;
};

// What a card cannot measure is absent.
struct Sensors {
  std::optional<uint32_t> load_percent;
  std::optional<uint64_t> vram_used_bytes;
  std::optional<uint64_t> gtt_used_bytes;
  std::optional<uint32_t> temperature_millicelsius;
  std::optional<uint32_t> power_watts;
  std::optional<uint32_t> core_clock_mhz;
  std::optional<uint32_t> memory_clock_mhz;
};

enum class Health { kWell, kReset, kLostVram, kGone };

class Card {
 public:
  static absl::StatusOr<std::unique_ptr<Card>> Open(const Node& node);
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card();

  const CardInfo& info() const { return info_; }
  Sensors ReadSensors() const;
  // What has happened since Open(). Open the card again to watch for the next reset.
  Health CheckHealth() const;

 private:
  Card() = default;

  CardInfo info_;
  amdgpu_device* device_ = nullptr;
  // The kernel reports resets only to a context that existed before them.
  amdgpu_context* witness_ = nullptr;
};

}  // namespace clutch::gpu::amd

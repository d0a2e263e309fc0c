// A card as its kernel driver shows it, whatever OpenCL driver runs on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/str_format.h"

namespace clutch::gpu {

struct PciAddress {
  uint32_t domain = 0;
  uint32_t bus = 0;
  uint32_t device = 0;
  uint32_t function = 0;

  std::string ToString() const {
    return absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, device, function);
  }
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with zero.
  auto operator<=>(const PciAddress&) const = default;
};

struct Node {
  std::string path;
  PciAddress pci;
};

struct CardInfo {
  Node node;
  std::string name;
  std::string family;
  uint32_t compute_units = 0;
  uint64_t vram_bytes = 0;
  uint64_t gtt_bytes = 0;
  bool integrated = false;
  // The kernel may power it down while nothing uses it.
  bool can_sleep = false;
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

// After kReset, all but the job whose kernel hung can go on.
enum class Health { kWell, kReset, kLostVram, kGone };

class Monitor {
 public:
  virtual ~Monitor() = default;

  virtual const CardInfo& info() const = 0;
  // The other two calls would wake it.
  virtual bool IsAsleep() const = 0;
  virtual Sensors ReadSensors() const = 0;
  // Each kReset is reported once. After anything worse, open the card again.
  virtual Health CheckHealth() = 0;
};

}  // namespace clutch::gpu

#include "daemon/devices/hardware.h"

#include "daemon/config/log.h"
#include "gpu-backend/amd/card.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

namespace amd = gpu::amd;

std::string FaultText(const gpu::PciAddress& address, gpu::Health health) {
  return absl::StrCat("the GPU at ", address.ToString(),
                      health == gpu::Health::kGone       ? " disappeared"
                      : health == gpu::Health::kLostVram ? " was reset and lost its VRAM"
                                                         : " was reset");
}

void AddSensors(const gpu::Sensors& sensors, wire::DeviceSummary& device) {
  if (sensors.load_percent) device.set_load_percent(*sensors.load_percent);
  if (sensors.vram_used_bytes) device.set_memory_used_bytes(*sensors.vram_used_bytes);
  if (sensors.gtt_used_bytes) device.set_gtt_used_bytes(*sensors.gtt_used_bytes);
  if (sensors.temperature_millicelsius)
    device.set_temperature_celsius(*sensors.temperature_millicelsius / 1000.0);
  if (sensors.power_watts) device.set_power_watts(*sensors.power_watts);
  if (sensors.core_clock_mhz) device.set_core_clock_mhz(*sensors.core_clock_mhz);
  if (sensors.memory_clock_mhz) device.set_memory_clock_mhz(*sensors.memory_clock_mhz);
}

}  // namespace

absl::Status Hardware::Start(FaultHandler on_fault, std::optional<Probes> known,
                             DeviceNames names) {
  on_fault_ = std::move(on_fault);
  {
    const MutexLock lock(mutex_);
    inventory_ = std::make_shared<Inventory>(Inventory{.names = std::move(names)});
  }
  return Survey(true, std::move(known));
}

std::shared_ptr<const Inventory> Hardware::inventory() const {
  const MutexLock lock(mutex_);
  return inventory_;
}

void Hardware::CheckHealth(const std::function<bool(const gpu::PciAddress&)>& wanted) {
  std::vector<std::pair<gpu::PciAddress, gpu::Health>> faults;
  {
    const MutexLock lock(mutex_);
    for (auto& [address, card] : cards_) {
      if (!card || (wanted && !wanted(address)) || card->IsAsleep()) continue;
      const gpu::Health health = card->CheckHealth();
      if (health == gpu::Health::kWell) continue;
      faults.emplace_back(address, health);
      inventory_ = std::make_shared<Inventory>(*inventory_);
      if (health == gpu::Health::kReset) continue;
      const gpu::Node node = card->info().node;
      // libdrm would hand out the old device again while it is open.
      card.reset();
      if (auto reopened = amd::Card::Open(node); reopened.ok()) card = *std::move(reopened);
    }
  }
  for (const auto& [address, health] : faults) {
    Log(FaultText(address, health));
    if (health != gpu::Health::kReset) on_fault_(address, FaultText(address, health));
  }
}

void Hardware::Rescan() {
  if (const absl::Status status = Survey(false); !status.ok())
    Log("cannot probe the drivers: " + Message(status));
}

absl::Status Hardware::Survey(bool even_if_unchanged, std::optional<Probes> known) {
  const MutexLock surveying(survey_mutex_);
  Cards before;
  {
    const MutexLock lock(mutex_);
    before = cards_;
  }
  Cards now;
  std::vector<gpu::CardInfo> infos;
  std::vector<std::string> problems;
  for (const gpu::Node& node : amd::FindNodes()) {
    std::shared_ptr<gpu::Monitor> card = before.contains(node.pci) ? before.at(node.pci) : nullptr;
    if (!card) {
      auto opened = amd::Card::Open(node);
      if (!opened.ok()) {
        problems.push_back(absl::StrCat("the AMD GPU at ", node.pci.ToString(),
                                        " is not served: ", opened.status().message()));
        continue;
      }
      card = *std::move(opened);
    }
    infos.push_back(card->info());
    now[node.pci] = std::move(card);
  }
  if (!even_if_unchanged && now == before && problems == card_problems_) return absl::OkStatus();

  for (const auto& [address, card] : before) {
    if (!card || now.contains(address)) continue;
    Log(FaultText(address, gpu::Health::kGone));
    on_fault_(address, FaultText(address, gpu::Health::kGone));
  }
  if (!known) {
    ASSIGN_OR_RETURN(known, ProbeDrivers(launcher_, libraries_, infos, turns_));
  }
  Inventory inventory = TakeInventory(*std::move(known), infos, turns_, this->inventory()->names);
  card_problems_ = problems;
  inventory.card_problems.insert(inventory.card_problems.end(), problems.begin(), problems.end());
  if (inventory.devices.empty()) {
    inventory.problems.emplace_back(
        "there is no OpenCL device: install a driver, such as mesa-opencl-icd, or pocl-opencl-icd "
        "for the CPU");
  }
  for (const ServedDevice& device : inventory.devices) {
    Log(absl::StrCat("device ", device.summary.id(), ": ", device.summary.name(), ", ",
                     FormatSize(device.summary.memory_bytes()), ", ", device.summary.driver(),
                     device.summary.takes_turns() ? "; jobs take turns" : ""));
  }
  for (const std::string& problem : inventory.card_problems) Log(problem);
  for (const std::string& problem : inventory.problems) Log(problem);
  settings_.OfferToPods(inventory.OfferedToPods());
  const MutexLock lock(mutex_);
  cards_ = std::move(now);
  inventory_ = std::make_shared<Inventory>(std::move(inventory));
  return absl::OkStatus();
}

wire::DeviceList Hardware::Describe() {
  CheckHealth();
  const MutexLock lock(mutex_);
  wire::DeviceList list;
  list.set_sandboxed(launcher_.sandboxes());
  for (const std::string& problem : inventory_->card_problems) {
    list.add_problems(problem);
    list.add_card_problems(problem);
  }
  for (const std::string& problem : inventory_->problems) list.add_problems(problem);
  for (const ServedDevice& served : inventory_->devices) {
    wire::DeviceSummary& device = *list.add_devices() = served.summary;
    const gpu::Monitor* card = served.card ? cards_.at(*served.card).get() : nullptr;
    device.set_state(served.card && card == nullptr ? "missing" : "ready");
    if (card != nullptr && !card->IsAsleep()) AddSensors(card->ReadSensors(), device);
  }
  return list;
}

}  // namespace clutch::daemon

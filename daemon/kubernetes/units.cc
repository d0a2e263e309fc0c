#include "daemon/kubernetes/units.h"

#include <ranges>

namespace clutch::daemon {
namespace {

std::string DeviceOfUnit(const std::string& unit) { return unit.substr(0, unit.rfind('/')); }

}  // namespace

std::map<std::string, OfferedDevice> OfferedDevices(const Inventory& inventory) {
  const bool has_gpu = !inventory.card_problems.empty() ||
                       !std::ranges::all_of(inventory.devices, &ServedDevice::is_cpu);
  std::map<std::string, OfferedDevice> offered;
  std::map<std::string, int> alike;
  for (const ServedDevice& device : inventory.devices) {
    if (device.is_cpu && has_gpu) continue;
    const std::string place = device.card ? device.card->ToString()
                              : !device.node.empty()
                                  ? std::filesystem::path(device.node).filename().string()
                                  : device.summary.type();
    offered[absl::StrCat(place, "-", ++alike[place])] = {device.summary.id(),
                                                         device.capacity / kPodUnitBytes};
  }
  return offered;
}

std::string UnitName(const std::string& device, uint64_t number) {
  return absl::StrCat(device, "/", number);
}

void LocateShare(wire::PodShare& share, const Inventory& inventory) {
  uint64_t devices = 0;
  uint64_t their_units = 0;
  for (const auto& [name, device] : OfferedDevices(inventory)) {
    if (!std::ranges::contains(share.units(), name, DeviceOfUnit)) continue;
    devices |= worker::BitOf(device.id);
    their_units += device.units;
  }
  share.set_devices(devices);
  share.set_fraction(share.units_size() / std::max<double>(their_units, share.units_size()));
}

UnitNames ChooseUnits(const UnitNames& available, UnitNames required, size_t count) {
  std::map<std::string, UnitNames> spare;
  for (const std::string& unit : available) {
    if (!std::ranges::contains(required, unit)) spare[DeviceOfUnit(unit)].push_back(unit);
  }
  UnitNames chosen = std::move(required);
  while (chosen.size() < count && !spare.empty()) {
    const size_t needed = count - chosen.size();
    const auto best = std::ranges::min_element(spare, {}, [&](const auto& entry) {
      const auto& [device, units] = entry;
      const bool is_enough = units.size() >= needed;
      return std::tuple(!std::ranges::contains(chosen, device, DeviceOfUnit), !is_enough,
                        is_enough ? std::ssize(units) : -std::ssize(units));
    });
    std::ranges::sort(best->second);
    chosen.append_range(best->second | std::views::take(needed));
    spare.erase(best);
  }
  return chosen;
}

}  // namespace clutch::daemon

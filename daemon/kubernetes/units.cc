#include "daemon/kubernetes/units.h"

#include <algorithm>
#include <ranges>

#include "daemon/config/pod_units.h"

namespace clutch::daemon {

UnitNames ChooseUnits(const UnitNames& available, UnitNames required, size_t count) {
  std::map<std::string_view, UnitNames> spare;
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

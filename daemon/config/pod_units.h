// The kubelet counts whole things, so each device is offered to pods as so many units of a GiB. A
// unit's name is its device's, a slash and a number.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace clutch::daemon {

inline constexpr uint64_t kPodUnitBytes = uint64_t{1} << 30;

struct OfferedDevice {
  uint64_t id;
  uint64_t units;
};

// By their lasting names.
using OfferedDevices = std::map<std::string, OfferedDevice>;

inline std::string UnitName(const std::string& device, uint64_t number) {
  return device + '/' + std::to_string(number);
}

inline std::string_view DeviceOfUnit(std::string_view unit) {
  return unit.substr(0, unit.rfind('/'));
}

}  // namespace clutch::daemon

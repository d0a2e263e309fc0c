// The kubelet counts whole things, so each device is offered as so many units of a GiB. A unit's
// name is its device's, a slash and a number.
#pragma once

#include "daemon/devices/inventory.h"

namespace clutch::daemon {

using UnitNames = std::vector<std::string>;

struct OfferedDevice {
  uint64_t id;
  uint64_t units;
};

// By a name that lasts when other cards come or go. A CPU is offered only where there is no GPU.
std::map<std::string, OfferedDevice> OfferedDevices(const Inventory& inventory);
std::string UnitName(const std::string& device, uint64_t number);

// Fills in the share's devices and fraction, from its units.
void LocateShare(wire::PodShare& share, const Inventory& inventory);

// From the device that has the fewest to spare and yet enough, which keeps room for large pods. If
// none has, from as few devices as will do.
UnitNames ChooseUnits(const UnitNames& available, UnitNames required, size_t count);

}  // namespace clutch::daemon

// Which units a container gets.
#pragma once

#include <string>
#include <vector>

namespace clutch::daemon {

using UnitNames = std::vector<std::string>;

// From the device that has the fewest to spare and yet enough, which keeps room for large pods. If
// none has, from as few devices as will do.
UnitNames ChooseUnits(const UnitNames& available, UnitNames required, size_t count);

}  // namespace clutch::daemon

// Narrows what a driver reports to what works through Clutch. All else is passed on unchanged, so
// that programs choose the code paths that they choose directly.
#pragma once

#include "client/platform/object.h"

namespace clutch::client {

InfoMap ServedPlatformInfo(InfoMap info, const std::string& address);
InfoMap ServedDeviceInfo(InfoMap info, cl_uint id, bool works_in_place);

}  // namespace clutch::client

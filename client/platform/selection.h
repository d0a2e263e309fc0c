// Which of the daemons' devices the program sees, by CLUTCH_DEVICES.
#pragma once

#include "client/session/connection.h"

namespace clutch::client {

struct Offer {
  Connection* connection;
  const wire::Platform* platform;
  const wire::Device* device;
};

// In the order in which to list them. `has_one` says that an earlier call gave a device.
// A mistake costs a line on standard error.
std::vector<Offer> SelectDevices(std::span<Connection* const> daemons, bool has_one) MAY_UNLOCK;

}  // namespace clutch::client

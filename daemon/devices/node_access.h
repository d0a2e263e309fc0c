// Who can reach a GPU without the daemon, and so past every quota.
#pragma once

#include "daemon/worker/abi/control.pb.h"

namespace clutch::daemon {

// One entry for each GPU's node among the sandbox's.
void DescribeNodeAccess(const wire::Sandbox& sandbox, wire::DeviceList& list);

}  // namespace clutch::daemon

// Tables that `devices`, `ps` and `top` share.
#pragma once

#include "cli/format/output.h"

namespace clutch::cli {

// With `name_servers`, a column says which daemon each row is of.
Table DeviceTable(const wire::DeviceList& list, bool name_servers);
Table JobTable(const wire::JobList& list, bool name_servers);

}  // namespace clutch::cli

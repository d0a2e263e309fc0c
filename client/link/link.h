#pragma once

#include "proto/base/fd.h"
#include "proto/dial/servers.h"

namespace clutch::link {

// Answers the program's request. After an `open`, returns when the job has ended.
void Serve(Fd program);

}  // namespace clutch::link

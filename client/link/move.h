#pragma once

#include "client/link/stream.h"

namespace clutch::link {

// Takes the job from its daemon, which has asked for that, to another of the program's. After an
// error it is where it was, and that daemon has been told why.
absl::StatusOr<Home> MoveJob(const Home& from, const wire::OpenRequest& request);

}  // namespace clutch::link

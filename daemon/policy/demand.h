// What the policies that share a device know of a job, and what they decide. Times are seconds.
#pragma once

#include <span>
#include <string_view>

#include "daemon/config/config.h"

namespace clutch::daemon {

struct Demand {
  uint64_t job = 0;
  std::string_view tenant;
  double weight = 1;
  Priority priority = Priority::kNormal;
  // The rest are its worker's claims. It has work for the device; some of that is in the driver.
  bool wants = false;
  bool computes = false;
  uint64_t launches = 0;
  // Changes whenever its worker does anything.
  uint64_t progress = 0;
  // Its part of the device's time since the previous review.
  double used = 0;
};

struct Permit {
  // It may add no work.
  bool held = false;
  // It keeps little work in the driver, since that cannot be taken back.
  bool paced = false;
  // It asks for a review whenever `wants` changes.
  bool reports = false;
};

// A job, as of one review.
struct Contender : Demand {
  Permit permit;
};

}  // namespace clutch::daemon

// Whether one device can stand in for another under a running program.
#pragma once

#include "absl/status/status.h"
#include "proto/jobs.pb.h"

namespace clutch::daemon {

enum class Match {
  // All that a program can read stays true, but for the driver's version, the device's address and
  // what is free. Limits may be larger and features more.
  kSameModel,
  // For what may be the same device under another driver: only limits, features and layouts count.
  kCapable,
};

// The error names the first difference.
absl::Status CheckStandsIn(const wire::Device& seen, const wire::Device& other, Match match);

}  // namespace clutch::daemon

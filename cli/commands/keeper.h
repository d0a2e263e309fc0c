// A process that does something for as long as this one lives, whatever program this one becomes.
#pragma once

#include <functional>

#include "proto/base/fd.h"

namespace clutch::cli {

// `owner` is readable once this process has ended. The keeper sends one packet on `report`.
using Keeper = std::function<absl::Status(const Fd& owner, const Fd& report)>;

// Returns that packet. Aborted if the keeper has ended without one, which has then said why.
// Call it before anything has started a thread.
absl::StatusOr<std::string> StartKeeper(const Keeper& keeper);

}  // namespace clutch::cli

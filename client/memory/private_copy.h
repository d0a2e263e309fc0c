// Turns shared pages into private ones where they stand, also when addresses are short.
#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"

namespace clutch::client {

// Pages that the application has pointers into.
struct SharedRange {
  // Whether all of it is shared and writable still.
  bool IsIntact() const;
  // Calls `on_failure` with what stays shared. It takes no memory but the copy's.
  void MakePrivate(absl::FunctionRef<void(std::span<char>)> on_failure) const;

  std::span<char> pages;
  // Sorted. If there are any, the addresses are the application's, which may have put something
  // else there. Only what belongs to these files then counts.
  std::vector<ino_t> inodes;
};

}  // namespace clutch::client

// What starting a worker and trying another daemon have in common.
#pragma once

#include <string>
#include <vector>

#include "proto/base/fd.h"

namespace clutch::daemon {

// With a null at the end, as exec takes them.
std::vector<char*> PointersTo(std::vector<std::string>& texts);

// The end of what a child has written to the file, on one line.
std::string LastWords(const Fd& errors, off_t max_bytes);

}  // namespace clutch::daemon

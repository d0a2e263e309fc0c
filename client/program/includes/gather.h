// Finds the headers that a build can include, since the worker cannot see this process's files.
//
// The worker's compiler runs in a copy of the working folder, so relative paths need no change. An
// absolute path gets a prefix where its first slash is written, in a source or in the options.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "proto/commands.pb.h"

namespace clutch::client {

// Adds the files to the request, and changes its options, its embedded headers and `source`.
absl::Status GatherIncludes(std::string& source, wire::Build& build);

// Puts this process's paths back into a compiler's messages.
std::string RestorePaths(std::string log);

}  // namespace clutch::client

// Finds the headers that a build includes, since the worker cannot see this process's files.
//
// It does not preprocess. It follows every #include line, whatever the conditions around it, and
// for one that names a macro it tries every path that the macro's definitions could spell. The
// worker lays the files out under kClientFiles, and the options and sources are changed to point
// there.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace clutch::client {

struct BuildInputs {
  std::string options;
  // The program's source, then its embedded headers.
  std::vector<std::string> sources;
  // By absolute path. One that ends in a slash is a folder that an #include passes through.
  std::map<std::string, std::string> files;
};

absl::StatusOr<BuildInputs> GatherIncludes(std::string options, std::vector<std::string> sources,
                                           const std::filesystem::path& working_folder);

// Puts this process's paths back into a compiler's messages.
std::string RestorePaths(const std::string& log);

}  // namespace clutch::client

// The files that a driver needs besides the system's own.
#pragma once

#include <filesystem>
#include <set>

namespace clutch::daemon {

// Nothing for a library that the system's loader finds by its name.
std::set<std::filesystem::path> FilesOfDriver(const std::filesystem::path& library);

// What exists of a shell's pattern, which may have braces.
std::set<std::filesystem::path> Glob(const std::string& pattern);

}  // namespace clutch::daemon

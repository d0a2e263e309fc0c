// Programs are often run again, and even a build that the driver has cached takes tens of
// milliseconds. So a job leaves its quick builds in its tenant's cache, and that tenant's next
// worker repeats them while it waits for a job.
#pragma once

#include <chrono>
#include <optional>

#include "proto/commands.pb.h"

namespace clutch::worker {

inline constexpr size_t kMaxRecentBuildBytes = size_t{1} << 20;

// The build with its source and without ids, serialized: equal recipes give equal programs.
// Nothing if it is too large to keep, or may depend on when it is built.
std::optional<std::string> RecipeOf(const wire::Build& build, const std::string& source);

// Keeps a job's first few recipes that were quick enough not to hold up an arriving job.
void NoteRecentBuild(const std::string& recipe, std::chrono::nanoseconds duration);

// Removes them from the cache, so that one which crashes the compiler does so only once.
std::vector<std::string> TakeRecentBuilds();

}  // namespace clutch::worker

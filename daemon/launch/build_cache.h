// Keeps a tenant's build cache within its size, and replaces one that may be damaged.
#pragma once

#include <cstdint>
#include <filesystem>

#include "proto/base/fd.h"

namespace clutch::daemon {

// Whether the folder's file system has room for a driver to work in it.
bool HasRoomForCache(const std::filesystem::path& folder);

// If the cache takes more than `limit`, removes its oldest files until half of that is left.
// Workers write to the folder, so nothing in it is trusted and no link is followed.
void TrimCache(const std::filesystem::path& folder, uint64_t limit);

// A cache is kept for as long as the result is open. Null if there is none.
Fd HoldCache(const std::filesystem::path& folder);
bool IsCurrentCache(const Fd& held, const std::filesystem::path& folder);
// New workers then start with an empty one, and those that hold this one go on with it.
bool SetCacheAside(const Fd& held, const std::filesystem::path& folder);
// Removes those that were set aside and that nobody holds, and trims the rest together.
void TrimCachesSetAside(const std::filesystem::path& folder, uint64_t limit);

}  // namespace clutch::daemon

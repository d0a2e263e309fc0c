// Keeps a tenant's build cache within its size.
#pragma once

#include <cstdint>
#include <filesystem>

namespace clutch::daemon {

// Whether the folder's file system has room for a driver to work in it.
bool HasRoomForCache(const std::filesystem::path& folder);

// If the cache takes more than `limit`, removes its oldest files until half of that is left.
// Workers write to the folder, so nothing in it is trusted and no link is followed.
void TrimCache(const std::filesystem::path& folder, uint64_t limit);

}  // namespace clutch::daemon

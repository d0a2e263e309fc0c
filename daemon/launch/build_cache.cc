#include "daemon/launch/build_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <memory>
#include <utility>

namespace clutch::daemon {
namespace {

constexpr uint64_t kMinFreeBytes = uint64_t{64} << 20;
constexpr int kMaxDepth = 32;
constexpr int kMaxPasses = 1000;

Fd OpenFolder(const std::filesystem::path& folder, int parent = AT_FDCWD) {
  return Fd(openat(parent, folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

// Returns whether to remove the entry.
using Visit = std::function<bool(const struct stat&)>;

// Visits a folder's contents before the folder. One that lies too deep is moved up to `root`, for
// the next walk.
void Walk(int root, int parent, const char* name, int depth, const Visit& visit, bool& moved) {
  const int fd = OpenFolder(name, parent).Release();
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(fd < 0 ? nullptr : fdopendir(fd), closedir);
  if (!folder) return;
  if (depth == 0) root = fd;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string child = entry->d_name;
    struct stat file = {};
    if (child == "." || child == ".." ||
        fstatat(fd, child.c_str(), &file, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    const bool is_folder = S_ISDIR(file.st_mode);
    if (is_folder && depth == kMaxDepth) {
      moved |=
          renameat(fd, child.c_str(), root, ("deep-" + std::to_string(file.st_ino)).c_str()) == 0;
      continue;
    }
    if (is_folder) Walk(root, fd, child.c_str(), depth + 1, visit, moved);
    if (visit(file)) unlinkat(fd, child.c_str(), is_folder ? AT_REMOVEDIR : 0);
  }
}

void Walk(const std::filesystem::path& folder, const Visit& visit, bool& moved) {
  Walk(-1, AT_FDCWD, folder.c_str(), 0, visit, moved);
}

std::time_t LastUse(const struct stat& file) {
  // Listing a folder counts as reading it.
  return S_ISDIR(file.st_mode) ? 0 : std::max(file.st_atime, file.st_mtime);
}

// No tenant's folder has a dot in its name.
std::filesystem::path AsideOf(const std::filesystem::path& folder) {
  return folder.string() + ".old";
}

}  // namespace

bool HasRoomForCache(const std::filesystem::path& folder) {
  struct statvfs system = {};
  return statvfs(folder.c_str(), &system) == 0 &&
         system.f_bavail * system.f_frsize >= kMinFreeBytes &&
         !(system.f_flag & (ST_RDONLY | ST_NOEXEC));
}

void TrimCache(const std::filesystem::path& folder, uint64_t limit) {
  std::map<std::time_t, uint64_t> bytes_by_age;
  uint64_t total = 0;
  bool moved = true;
  for (int pass = 0; std::exchange(moved, false) && pass < kMaxPasses; ++pass) {
    bytes_by_age.clear();
    total = 0;
    Walk(
        folder,
        [&](const struct stat& file) {
          // An empty file takes an inode.
          const uint64_t bytes = std::max<uint64_t>(file.st_blocks * 512, 4096);
          if (!S_ISDIR(file.st_mode)) bytes_by_age[LastUse(file)] += bytes;
          total += bytes;
          return false;
        },
        moved);
  }
  if (total <= limit) return;
  std::time_t cutoff = 0;
  for (auto age = bytes_by_age.begin(); age != bytes_by_age.end() && total > limit / 2; ++age) {
    cutoff = age->first;
    total -= age->second;
  }
  Walk(folder, [&](const struct stat& file) { return LastUse(file) <= cutoff; }, moved);
}

Fd HoldCache(const std::filesystem::path& folder) {
  Fd held = OpenFolder(folder);
  // A worker can lock its cache too, and must not keep the daemon waiting.
  if (held) flock(held.get(), LOCK_SH | LOCK_NB);
  return held;
}

bool IsCurrentCache(const Fd& held, const std::filesystem::path& folder) {
  struct stat own = {};
  struct stat current = {};
  return fstat(held.get(), &own) == 0 && lstat(folder.c_str(), &current) == 0 &&
         own.st_ino == current.st_ino;
}

bool SetCacheAside(const Fd& held, const std::filesystem::path& folder) {
  struct stat own = {};
  if (!IsCurrentCache(held, folder) || fstat(held.get(), &own) != 0) return false;
  mkdir(AsideOf(folder).c_str(), 0700);
  if (rename(folder.c_str(), (AsideOf(folder) / std::to_string(own.st_ino)).c_str()) != 0)
    return false;
  // A worker with no sandbox goes by the name.
  mkdir(folder.c_str(), 0700);
  return true;
}

void TrimCachesSetAside(const std::filesystem::path& folder, uint64_t limit) {
  std::error_code error;
  for (std::filesystem::directory_iterator old(AsideOf(folder), error), end; old != end;
       old.increment(error)) {
    if (flock(OpenFolder(*old).get(), LOCK_EX | LOCK_NB) != 0) continue;
    TrimCache(*old, 0);
    rmdir(old->path().c_str());
  }
  if (rmdir(AsideOf(folder).c_str()) != 0) TrimCache(AsideOf(folder), limit);
}

}  // namespace clutch::daemon

#include "daemon/launch/build_cache.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>

#include "proto/base/files.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

TEST(BuildCache, LosesItsOldestFilesAndFollowsNoLink) {
  const TemporaryFolder folder = *TemporaryFolder::Create();
  const fs::path cache = folder.path() / "cache";
  fs::path deep = cache;
  for (int i = 0; i < 80; ++i) deep /= "d";
  fs::create_directories(deep);
  fs::create_directory_symlink(folder.path(), cache / "link");
  const auto write = [](const fs::path& path, size_t bytes, std::time_t when) {
    std::ofstream(path) << std::string(bytes, 'x');
    const timespec times[] = {{when}, {when}};
    utimensat(AT_FDCWD, path.c_str(), times, 0);
  };
  write(folder.path() / "outside", 1, 1);
  write(deep / "old", 4 << 20, 2);
  write(cache / "new", 1 << 20, 3);
  TrimCache(cache, 4 << 20);
  EXPECT_TRUE(fs::exists(cache / "new") && fs::exists(folder.path() / "outside"));
  for (const auto& entry : fs::recursive_directory_iterator(cache))
    EXPECT_NE(entry.path().filename(), "old");
}

}  // namespace
}  // namespace clutch::daemon

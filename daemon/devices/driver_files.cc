#include "daemon/devices/driver_files.h"

#include <glob.h>

#include <climits>
#include <cstdio>

#include "absl/strings/str_replace.h"
#include "re2/re2.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

std::string Escaped(const fs::path& path) {
  std::string text = path;
  RE2::GlobalReplace(&text, R"([][{}*?\\])", R"(\\\0)");
  return text;
}

// The loader runs none of their code to list them.
std::set<fs::path> LibrariesNeededBy(const fs::path& library) {
  const std::string command = "/lib64/ld-linux-x86-64.so.2 --list '" +
                              absl::StrReplaceAll(library.string(), {{"'", R"('\'')"}}) +
                              "' 2>/dev/null";
  // NOLINTNEXTLINE(bugprone-command-processor): the path is the administrator's, and quoted.
  const std::unique_ptr<FILE, int (*)(FILE*)> listing(popen(command.c_str(), "re"), pclose);
  std::set<fs::path> needed;
  char line[2 * PATH_MAX];
  while (listing && fgets(line, sizeof line, listing.get()) != nullptr) {
    if (std::string path; RE2::PartialMatch(line, R"( => (/.*) \(0x)", &path))
      needed.insert(fs::path(path).lexically_normal());
  }
  return needed;
}

// A driver loads more libraries as it runs, and brings a compiler with its headers and tools. Its
// prefix may be a user's ~/.local, so of `share` it gets only the drivers' own folders.
std::set<fs::path> Neighbours(const fs::path& library) {
  fs::path folder = library.parent_path();
  for (int depth = 0; depth < 2 && folder != "/var/lib"; ++depth, folder = folder.parent_path()) {
    if (folder.filename() != "lib" && folder.filename() != "lib64") continue;
    return Glob(Escaped(folder.parent_path()) +
                "/{lib,lib64,libexec,bin,llvm,amdgcn,*-linux-gnu,share/{pocl,clc,clang,libdrm}}");
  }
  // What lies in a folder such as /tmp can be anyone's.
  std::error_code ignored;
  if ((fs::status(library.parent_path(), ignored).permissions() & fs::perms::others_write) !=
      fs::perms::none)
    return {};
  return Glob(Escaped(library.parent_path()) + "/{*.so,*.so.*}");
}

}  // namespace

std::set<fs::path> Glob(const std::string& pattern) {
  glob_t found = {};
  std::set<fs::path> paths;
  if (glob(pattern.c_str(), GLOB_BRACE, nullptr, &found) == 0)
    paths.insert(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::set<fs::path> FilesOfDriver(const fs::path& library) {
  if (!library.is_absolute()) return {};
  std::set<fs::path> libraries = LibrariesNeededBy(library);
  libraries.insert(library);
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::path& named : libraries) {
    for (const fs::path& path : {named, fs::canonical(named, ignored)}) {
      if (path.empty() || RE2::PartialMatch(path.string(), "^/(usr|lib|lib64)/")) continue;
      files.insert(path);
      files.merge(Neighbours(path));
    }
  }
  return files;
}

}  // namespace clutch::daemon

#include "client/process/address_space.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <climits>
#include <cstring>

#include "proto/base/fd.h"

namespace clutch::client {
namespace {

int maps_file = -1;

// "start-end permissions offset device inode name"
Area ParseArea(char* line) {
  char* rest = nullptr;
  char* start = std::bit_cast<char*>(std::strtoull(line, &rest, 16));
  char* end = std::bit_cast<char*>(std::strtoull(rest + 1, &rest, 16));
  const char* permissions = rest + 1;
  for (int field = 0; field < 3; ++field) rest = strchrnul(rest + 1, ' ');
  const ino_t inode = std::strtoull(rest, &rest, 10);
  return {{start, end},
          (permissions[0] == 'r' ? PROT_READ : 0) | (permissions[1] == 'w' ? PROT_WRITE : 0) |
              (permissions[2] == 'x' ? PROT_EXEC : 0),
          permissions[3] == 's',
          inode,
          rest + std::strspn(rest, " ")};
}

// The kernel's procmap_query, which Debian 12's headers lack.
struct AreaQuery {
  enum : uint64_t { kReadable = 1, kWritable = 2, kExecutable = 4, kShared = 8, kOrNextArea = 16 };

  uint64_t size = sizeof(AreaQuery);
  uint64_t query_flags = kOrNextArea;
  char* address = nullptr;
  char* start = nullptr;
  char* end = nullptr;
  uint64_t flags = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device[2] = {};
  uint32_t name_size = 0;
  uint32_t build_id_size = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};

bool Ask(AreaQuery& query) {
  if (maps_file < 0)
    maps_file = Fd::AboveStandardStreams(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)).Release();
  return ioctl(maps_file, _IOWR('f', 17, AreaQuery), &query) == 0;
}

bool LookUpAreas(std::span<char> pages, absl::FunctionRef<void(const Area&)> visit) {
  char name[PATH_MAX];
  for (char* at = pages.data(); at < End(pages);) {
    AreaQuery query = {.address = at, .name_size = sizeof name, .name = name};
    if (!Ask(query)) return errno == ENOENT;
    const auto has = [&](uint64_t flag) { return (query.flags & flag) != 0; };
    const Area area = {Overlap({query.start, query.end}, {at, End(pages)}),
                       (has(AreaQuery::kReadable) ? PROT_READ : 0) |
                           (has(AreaQuery::kWritable) ? PROT_WRITE : 0) |
                           (has(AreaQuery::kExecutable) ? PROT_EXEC : 0),
                       has(AreaQuery::kShared), query.inode, query.name_size != 0 ? name : ""};
    if (!area.pages.empty()) visit(area);
    at = query.end;
  }
  return true;
}

}  // namespace

bool CanLookUpAreas() {
  AreaQuery first;
  return Ask(first);
}

bool ForEachArea(std::span<char> pages, absl::FunctionRef<void(const Area&)> visit) {
  if (CanLookUpAreas()) return LookUpAreas(pages, visit);
  if (lseek(maps_file, 0, SEEK_SET) != 0) return false;
  char text[2 * PATH_MAX];
  for (size_t kept = 0;;) {
    const ssize_t size = TEMP_FAILURE_RETRY(read(maps_file, text + kept, sizeof text - kept));
    if (size <= 0) return size == 0 && kept == 0;
    char* line = text;
    char* const end = text + kept + size;
    for (char* line_end; (line_end = std::find(line, end, '\n')) != end; line = line_end + 1) {
      *line_end = '\0';
      Area area = ParseArea(line);
      if (area.pages.data() >= End(pages)) return true;
      if (!(area.pages = Overlap(area.pages, pages)).empty()) visit(area);
    }
    std::memmove(text, line, kept = end - line);
  }
}

void ForgetAreas() { Fd(std::exchange(maps_file, -1)); }

}  // namespace clutch::client

#include "client/address_space.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <climits>
#include <cstring>

#include "proto/fd.h"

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

}  // namespace

bool ForEachArea(std::span<char> pages, absl::FunctionRef<void(const Area&)> visit) {
  if (maps_file < 0)
    maps_file = Fd::AboveStandardStreams(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)).Release();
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

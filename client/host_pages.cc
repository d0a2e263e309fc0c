#include "client/host_pages.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <sstream>
#include <vector>

#include "client/parallel_copy.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

// Below this, reading the address space's map costs more than copying.
constexpr size_t kMinAdoptedBytes = size_t{128} << 10;

char* PageDown(const char* at) {
  return std::bit_cast<char*>(reinterpret_cast<uintptr_t>(at) & ~(kPageBytes - 1));
}
char* PageUp(const char* at) { return PageDown(at + kPageBytes - 1); }
char* End(std::span<char> range) { return range.data() + range.size(); }
std::span<char> Interior(std::span<char> range) {
  return {PageUp(range.data()), PageDown(End(range))};
}
std::span<char> Cover(std::span<char> range) {
  return {PageDown(range.data()), PageUp(End(range))};
}

std::span<char> Overlap(std::span<char> a, std::span<char> b) {
  char* start = std::max(a.data(), b.data());
  return {start, std::max(start, std::min(End(a), End(b)))};
}

// A line of /proc/self/maps.
struct Area {
  std::span<char> pages;
  std::string permissions;
  ino_t inode = 0;
  std::string name;

  int protection() const {
    return (permissions[0] == 'r' ? PROT_READ : 0) | (permissions[1] == 'w' ? PROT_WRITE : 0) |
           (permissions[2] == 'x' ? PROT_EXEC : 0);
  }
};

// The areas that overlap `pages`, cut to it.
std::vector<Area> AreasIn(std::span<char> pages) {
  std::vector<Area> areas;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    char* start = std::bit_cast<char*>(std::strtoull(line.c_str(), &rest, 16));
    char* end = std::bit_cast<char*>(std::strtoull(rest + 1, &rest, 16));
    if (start >= End(pages)) break;
    if (end <= pages.data()) continue;
    Area& area = areas.emplace_back(Area{Overlap({start, end}, pages)});
    std::string offset;
    std::string device;
    std::istringstream(rest) >> area.permissions >> offset >> device >> area.inode >> area.name;
    area.permissions.resize(4);
  }
  return areas;
}

bool IsOnThisThreadsStack(const char* at) {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return true;
  void* stack = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &stack, &size);
  pthread_attr_destroy(&attributes);
  return at >= static_cast<char*>(stack) && at < static_cast<char*>(stack) + size;
}

// A private copy of shared pages, ready to take their place.
struct Replacement {
  Mapping copy;
  char* target;
  int protection;

  void Install() {
    mprotect(copy.data(), copy.size(), protection);
    if (mremap(copy.data(), copy.size(), copy.size(), MREMAP_MAYMOVE | MREMAP_FIXED, target) !=
        MAP_FAILED) {
      copy.Release();
    }
  }
};

void AddReplacements(const Exposure::Entry& entry, std::vector<Replacement>& replacements) {
  const auto add = [&](std::span<char> pages, int protection) {
    absl::StatusOr<Mapping> copy = Mapping::Private(pages.size());
    if (!copy.ok()) return;
    madvise(copy->data(), copy->size(), MADV_POPULATE_WRITE);
    if (!(protection & PROT_READ)) mprotect(pages.data(), pages.size(), protection | PROT_READ);
    std::memcpy(copy->data(), pages.data(), pages.size());
    if (!(protection & PROT_READ)) mprotect(pages.data(), pages.size(), protection);
    replacements.push_back({*std::move(copy), pages.data(), protection});
  };
  if (entry.inode == 0) return add(entry.pages, PROT_READ | PROT_WRITE);
  for (const Area& area : AreasIn(entry.pages)) {
    if (area.inode == entry.inode && area.name.starts_with("/memfd:clutch")) {
      add(area.pages, area.protection());
    }
  }
}

std::list<Exposure::Entry>& Exposures() {
  static auto& exposures = *new std::list<Exposure::Entry>;
  return exposures;
}

std::vector<Replacement>& CopiesForChild() {
  static auto& copies = *new std::vector<Replacement>;
  return copies;
}

}  // namespace

Exposure::Exposure(std::span<char> range, ino_t inode)
    : entry_(Exposures().insert(Exposures().end(), {Cover(range), inode})) {}

Exposure::~Exposure() { Exposures().erase(entry_); }

// The copies are made before the fork, because the parent goes on writing right after it.
void Exposure::BeforeFork() {
  for (const Entry& entry : Exposures()) AddReplacements(entry, CopiesForChild());
}

void Exposure::AfterFork(bool in_child) {
  if (in_child) {
    for (Replacement& replacement : CopiesForChild()) replacement.Install();
  }
  CopiesForChild().clear();
}

bool Adoption::IsPossible(std::span<char> range) {
  if (range.size() < kMinAdoptedBytes || sysconf(_SC_PAGESIZE) != kPageBytes) return false;
  size_t suitable = 0;
  for (const Area& area : AreasIn(Interior(range))) {
    if (area.permissions == "rw-p" && area.inode == 0 &&
        (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"))) {
      suitable += area.pages.size();
    }
  }
  // The main thread's stack has a name. Other threads' stacks look like any anonymous memory.
  return suitable == Interior(range).size() &&
         (gettid() == getpid() || !IsOnThisThreadsStack(range.data()));
}

size_t Adoption::SharedBytes(std::span<char> range) { return Cover(range).size(); }

absl::StatusOr<std::unique_ptr<Adoption>> Adoption::Create(std::span<char> range, int fd,
                                                           char* view) {
  struct stat file = {};
  if (fstat(fd, &file) != 0) return SystemError("fstat");
  char* const first_page = PageDown(range.data());
  char* const twin = view + (range.data() - first_page);
  ParallelCopy(twin, range.data(), range.size());
  const std::span<char> interior = Interior(range);
  RETURN_IF_ERROR(MapOver(interior.data(), interior.size(), fd, interior.data() - first_page));
  // Otherwise the pages would count twice in the application's resident size.
  madvise(view, SharedBytes(range), MADV_DONTNEED);
  return std::make_unique<Adoption>(range, twin, file.st_ino);
}

Adoption::Adoption(std::span<char> range, char* twin, ino_t inode)
    : range_(range),
      interior_(Interior(range)),
      twin_(twin),
      inode_(inode),
      exposure_(interior_, inode) {}

Adoption::~Adoption() {
  std::vector<Replacement> replacements;
  AddReplacements({interior_, inode_}, replacements);
  for (Replacement& replacement : replacements) replacement.Install();
}

void Adoption::CopyEdges(std::span<char> part, bool to_application) const {
  for (const std::span<char> edge :
       {std::span(range_.data(), interior_.data()), std::span(End(interior_), End(range_))}) {
    const std::span<char> own = Overlap(edge, part);
    if (own.empty()) continue;
    char* shared = twin_ + (own.data() - range_.data());
    std::memcpy(to_application ? own.data() : shared, to_application ? shared : own.data(),
                own.size());
  }
}

}  // namespace clutch::client

#include "client/adoption.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/address_space.h"
#include "client/parallel_copy.h"

namespace clutch::client {
namespace {

// Below this, reading the address space's map costs more than copying.
constexpr size_t kMinAdoptedBytes = size_t{128} << 10;

bool IsOnThisThreadsStack(const char* at) {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return true;
  void* stack = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &stack, &size);
  pthread_attr_destroy(&attributes);
  return at >= static_cast<char*>(stack) && at < static_cast<char*>(stack) + size;
}

HostPages Classify(const Area& area) {
  const std::string_view name = area.name;
  if (area.protection == (PROT_READ | PROT_WRITE) && !area.shared && area.inode == 0 &&
      (name.empty() || name == "[heap]" || name.starts_with("[anon:"))) {
    return HostPages::kAdoptable;
  }
  const bool shared_memory =
      area.shared &&
      (name.starts_with("/dev/") || name.starts_with("/memfd:") || name.starts_with("/SYSV"));
  return area.protection & PROT_WRITE || shared_memory ? HostPages::kOther : HostPages::kConstant;
}

}  // namespace

HostPages Classify(std::span<char> range) {
  if (range.size() < kMinAdoptedBytes || sysconf(_SC_PAGESIZE) != kPageBytes)
    return HostPages::kOther;
  size_t adoptable = 0;
  size_t constant = 0;
  ForEachArea(Cover(range), [&](const Area& area) {
    const HostPages kind = Classify(area);
    if (kind == HostPages::kAdoptable) adoptable += Overlap(area.pages, Interior(range)).size();
    if (kind == HostPages::kConstant) constant += area.pages.size();
  });
  if (constant == Cover(range).size()) return HostPages::kConstant;
  // The main thread's stack has a name. Other threads' stacks look like any anonymous memory.
  return adoptable == Interior(range).size() &&
                 (gettid() == getpid() || !IsOnThisThreadsStack(range.data()))
             ? HostPages::kAdoptable
             : HostPages::kOther;
}

absl::StatusOr<std::unique_ptr<Adoption>> Adoption::Create(std::span<char> range, int fd,
                                                           char* view) {
  struct stat file = {};
  if (fstat(fd, &file) != 0) return SystemError("fstat");
  char* const first_page = PageDown(range.data());
  char* const twin = view + (range.data() - first_page);
  auto adoption = std::make_unique<Adoption>(range, twin, file.st_ino);
  ParallelCopy(twin, range.data(), range.size());
  const std::span<char> interior = adoption->interior();
  RETURN_IF_ERROR(MapOver(interior.data(), interior.size(), fd, interior.data() - first_page));
  // Otherwise the pages would count twice in the application's resident size.
  madvise(view, Cover(range).size(), MADV_DONTNEED);
  return adoption;
}

Adoption::Adoption(std::span<char> range, char* twin, ino_t inode)
    : range_(range), interior_(Interior(range)), twin_(twin), exposure_(interior_, inode) {}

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

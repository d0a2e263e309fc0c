#include "client/memory/adoption.h"

#include <pthread.h>
#include <sys/mman.h>

#include "client/process/address_space.h"

namespace clutch::client {
namespace {

// Below this, reading the address space's map costs more than copying.
constexpr size_t kMinAdoptedBytes = size_t{128} << 10;

size_t adoptions = 0;

// Each adoption adds areas to the address space. A process can have only so many, and an older
// kernel must list them all for each look at one. So the more there are, the larger the next must
// be.
size_t SmallestAdoptedBytes() {
  constexpr size_t kBytesPerAdoption = 2048;
  const size_t cheap = CanLookUpAreas() ? 8192 : 256;
  return (adoptions - std::min(adoptions, cheap)) * kBytesPerAdoption;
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
  if (range.size() < kMinAdoptedBytes || range.size() < SmallestAdoptedBytes() ||
      sysconf(_SC_PAGESIZE) != kPageBytes)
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

std::unique_ptr<Adoption> Adoption::Create(std::span<char> range, const SharedPages& pages) {
  auto adoption = std::make_unique<Adoption>(range, pages);
  const std::span<char> interior = adoption->interior();
  if (!pages.MapAlsoAt(interior, interior.data() - PageDown(range.data())).ok()) return nullptr;
  // Otherwise the pages would count twice in the application's resident size.
  madvise(pages.view().data(), pages.view().size(), MADV_DONTNEED);
  return adoption;
}

Adoption::Adoption(std::span<char> range, const SharedPages& pages)
    : range_(range),
      interior_(Interior(range)),
      twin_(pages.view().data() + (range.data() - PageDown(range.data()))),
      copy_on_fork_({interior_, pages.inodes()}) {
  copy_on_fork_.Add(interior_);
  ++adoptions;
}

Adoption::~Adoption() { --adoptions; }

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

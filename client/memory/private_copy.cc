#include "client/memory/private_copy.h"

#include <sys/mman.h>

#include "client/process/address_space.h"
#include "proto/transport/shared_memory.h"

namespace clutch::client {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// Replaces pages with a private copy, in steps as large as there are addresses for. What is left
// after a failure stays in `pages`.
bool ReplaceWithCopy(std::span<char>& pages, int protection) {
  if (!(protection & PROT_READ) && mprotect(pages.data(), pages.size(), PROT_READ) != 0)
    return false;
  for (size_t step = pages.size(); !pages.empty();) {
    step = std::min(step, pages.size());
    void* copy = mmap(nullptr, step, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (copy == MAP_FAILED) {
      step = step / 2 / kPageBytes * kPageBytes;
      if (step == 0) return false;
      continue;
    }
    Mapping owned(copy, step);
    std::memcpy(copy, pages.data(), step);
    if (mprotect(copy, step, protection) != 0 ||
        mremap(copy, step, step, MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) == MAP_FAILED) {
      return false;
    }
    owned.Release();
    pages = pages.subspan(step);
  }
  return true;
}

bool Belongs(const Area& area, const SharedRange& range) {
  return std::ranges::binary_search(range.inodes, area.inode) &&
         area.name.starts_with("/memfd:clutch");
}

}  // namespace

bool SharedRange::IsIntact() const {
  if (inodes.empty()) return true;
  size_t intact = 0;
  ForEachArea(pages, [&](const Area& area) {
    if (Belongs(area, *this) && area.protection == kReadWrite) intact += area.pages.size();
  });
  return intact == pages.size();
}

void SharedRange::MakePrivate(absl::FunctionRef<void(std::span<char>)> on_failure) const {
  const auto replace = [&](std::span<char> part, int protection) {
    if (!ReplaceWithCopy(part, protection)) on_failure(part);
  };
  if (inodes.empty()) return replace(pages, kReadWrite);
  const bool read = ForEachArea(pages, [&](const Area& area) {
    if (Belongs(area, *this)) replace(area.pages, area.protection);
  });
  if (!read) on_failure(pages);
}

}  // namespace clutch::client

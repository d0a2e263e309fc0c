#include "client/memory/pool.h"

#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

constexpr size_t kMinReturnedBytes = 16 * kPageBytes;
constexpr size_t kMaxResidentFreeBytes = size_t{48} << 20;
constexpr size_t kMaxResidentFreeRanges = 16;

}  // namespace

Block Pool::Allocate(size_t size) {
  while (true) {
    if (Block block = TryAllocate(size)) return block;
    Grow(size);
  }
}

Block Pool::TryAllocate(size_t size) {
  size = RoundUp(size, shape_.alignment);
  for (auto& [id, slab] : slabs_) {
    const auto offset = slab.ranges.Allocate(size);
    if (!offset) continue;
    // A block is cut from the start of what is free.
    for (FreeRange& range : resident_) {
      if (range.region == id && range.end > *offset && range.start < *offset + size)
        range.start = std::min(range.end, *offset + size);
    }
    std::erase_if(resident_, [](const FreeRange& range) { return range.start == range.end; });
    // There may be room for the next in line too.
    WakeNext();
    return {slab.region, *offset, size, this};
  }
  return {};
}

void Pool::Grow(size_t for_size) {
  ++growing_;
  const absl::Cleanup grown = [this] {
    --growing_;
    WakeNext();
  };
  const std::shared_ptr<Region> region =
      source_.Take(std::max(RoundUp(for_size, shape_.alignment),
                            std::clamp(bytes_, shape_.min_region_bytes, shape_.max_region_bytes)));
  slabs_.emplace(region->id, Slab{region, RangeAllocator(region->size)});
  bytes_ += region->size;
}

void Pool::Free(const Region& region, size_t offset, size_t size) {
  RangeAllocator& ranges = slabs_.at(region.id).ranges;
  ranges.Free(offset, size);
  if (shape_.returns_pages && size >= kMinReturnedBytes) {
    resident_.push_back({region.id, offset, offset + size});
    ReturnPages(kMaxResidentFreeBytes);
  }
  WakeNext();
  // One empty region stays, and a pool that is bounded anyway keeps all until the job is idle.
  if (max_bytes == SIZE_MAX && slabs_.size() > 1 && ranges.unused()) Trim(&region);
}

void Pool::Trim(const Region* kept) {
  std::erase_if(slabs_, [&](const auto& entry) {
    const std::shared_ptr<Region>& region = entry.second.region;
    if (region.get() == kept || !entry.second.ranges.unused()) return false;
    std::erase_if(resident_, [&](const FreeRange& range) { return range.region == region->id; });
    bytes_ -= region->size;
    source_.TakeBack(region);
    return true;
  });
}

void Pool::ReturnPages(size_t kept_bytes) {
  size_t bytes = 0;
  for (const FreeRange& range : resident_) bytes += range.end - range.start;
  for (; bytes > kept_bytes || resident_.size() > kMaxResidentFreeRanges; resident_.pop_front()) {
    const FreeRange& range = resident_.front();
    bytes -= range.end - range.start;
    const size_t start = RoundUp(range.start, kPageBytes);
    const size_t end = range.end / kPageBytes * kPageBytes;
    if (start < end && !session_.inherited())
      madvise(slabs_.at(range.region).region->data() + start, end - start, MADV_REMOVE);
  }
}

void Pool::WakeNext() {
  for (bool woken = false; !woken && !waiting_.empty(); waiting_.pop_front())
    woken = waiting_.front()();
}

void Pool::OnIdle() {
  // Its source may unpin a region at once, which can keep the worker waiting for a kernel.
  if (session_.load().unfinished == 0) Trim();
  ReturnPages(0);
}

}  // namespace clutch::client

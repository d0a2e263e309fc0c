#include "client/memory/region.h"

#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "client/process/refusal.h"
#include "proto/protocol.h"

namespace clutch::client {

std::shared_ptr<Region> Region::Create(Session& session, size_t size, uint64_t pin_for) {
  session.RequireAlive();
  size = RoundUp(size, kPageBytes);
  auto region = std::make_shared<Region>(
      session, session.has_shared_memory() ? SharedPages::Create(session, size) : SharedPages());
  wire::Call call;
  wire::CreateRegion& create = *call.mutable_create_region();
  create.set_id(region->id);
  create.set_size(size);
  create.set_files(region->pages.key());
  create.set_pin_for(pin_for);
  // A driver may write to pages while it pins them, so nothing is put there before that is over.
  if (session.has_shared_memory() && pin_for != 0) {
    session.Call(call);
  } else {
    session.Send(call);
  }
  return region;
}

CopyOnFork& Region::copy_on_fork() {
  return copy_on_fork_ ? *copy_on_fork_ : copy_on_fork_.emplace(SharedRange{pages.view()});
}

Block& Block::operator=(Block other) noexcept {
  std::swap(region_, other.region_);
  std::swap(offset_, other.offset_);
  std::swap(size_, other.size_);
  std::swap(pool_, other.pool_);
  return *this;
}

Block::~Block() {
  if (region_ && pool_ != nullptr) pool_->Free(*region_, offset_, size_);
}

void Block::Describe(wire::Place& place) const {
  place.set_id(region_->id);
  place.set_offset(offset_);
}

Block Pool::Allocate(size_t size) {
  while (true) {
    if (Block block = TryAllocate(size)) return block;
    Grow(size);
  }
}

Block Pool::TryAllocate(size_t size) {
  size = RoundUp(size, shape_.alignment);
  for (auto& [id, slab] : slabs_) {
    if (const auto offset = slab.ranges.Allocate(size)) {
      // There may be room for the next in line too.
      WakeNext();
      return {slab.region, *offset, size, this};
    }
  }
  return {};
}

void Pool::Grow(size_t for_size) {
  ++growing_;
  const absl::Cleanup grown = [this] {
    --growing_;
    WakeNext();
  };
  size_t total = 0;
  for (const auto& [id, slab] : slabs_) total += slab.ranges.capacity();
  const size_t bytes =
      std::max(RoundUp(for_size, shape_.alignment),
               std::clamp(total, shape_.min_region_bytes, shape_.max_region_bytes));
  const auto region = Region::Create(session_, bytes, shape_.pin_for);
  slabs_.emplace(region->id, Slab{region, RangeAllocator(bytes)});
}

void Pool::Free(const Region& region, size_t offset, size_t size) {
  RangeAllocator& ranges = slabs_.at(region.id).ranges;
  ranges.Free(offset, size);
  if (shape_.returns_pages && size >= 16 * kPageBytes && !session_.inherited()) {
    const size_t start = RoundUp(offset, kPageBytes);
    madvise(region.data() + start, (offset + size - start) / kPageBytes * kPageBytes, MADV_REMOVE);
  }
  WakeNext();
  // One empty region is kept, for a program that makes and releases buffers in a loop.
  if (slabs_.size() > 1 && ranges.unused()) {
    std::erase_if(slabs_, [&](const auto& entry) {
      return entry.first != region.id && entry.second.ranges.unused();
    });
  }
}

void Pool::WakeNext() {
  for (bool woken = false; !woken && !waiting_.empty(); waiting_.pop_front())
    woken = waiting_.front()();
}

void Pool::OnIdle() {
  std::erase_if(slabs_, [](const auto& entry) { return entry.second.ranges.unused(); });
}

}  // namespace clutch::client

#include "client/region.h"

#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "client/object.h"
#include "proto/protocol.h"

namespace clutch::client {

std::shared_ptr<Region> Region::Create(Job& job, size_t size, uint64_t pin_for, Fd* fd) {
  job.RequireAlive();
  size = RoundUp(size, kPageBytes);
  Mapping pages;
  if (job.shares_memory()) {
    absl::StatusOr<Fd> memory = CreateSharedMemory("clutch-buffer", size);
    Require(memory.ok(), CL_OUT_OF_HOST_MEMORY);
    absl::StatusOr<Mapping> mapped = Mapping::Shared(memory->get(), size);
    Require(mapped.ok(), CL_OUT_OF_HOST_MEMORY);
    pages = *std::move(mapped);
    job.SendDescriptor(memory->get());
    if (fd != nullptr) *fd = *std::move(memory);
  }
  auto region = std::make_shared<Region>(job, job.NewId(), std::move(pages));
  wire::Request request;
  wire::CreateRegion& create = *request.mutable_create_region();
  create.set_id(region->id);
  create.set_size(size);
  create.set_shared(job.shares_memory());
  create.set_pin_for(pin_for);
  // A driver may write to pages while it pins them, so nothing is put there before that is over.
  if (job.shares_memory() && pin_for != 0) {
    job.Call(request);
  } else {
    job.Send(request);
  }
  return region;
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

Pool::Pool(Job& job, Shape shape) : job_(job), shape_(shape) { job_.trimmables.insert(this); }

Pool::~Pool() { job_.trimmables.erase(this); }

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

void Pool::Grow() {
  ++growing_;
  const absl::Cleanup grown = [this] {
    --growing_;
    WakeNext();
  };
  const auto region = Region::Create(job_, shape_.region_bytes, shape_.pin_for);
  slabs_.emplace(region->id, Slab{region, RangeAllocator(shape_.region_bytes)});
}

void Pool::Free(const Region& region, size_t offset, size_t size) {
  RangeAllocator& ranges = slabs_.at(region.id).ranges;
  ranges.Free(offset, size);
  if (shape_.returns_pages && size >= 16 * kPageBytes && !job_.inherited()) {
    const size_t start = RoundUp(offset, kPageBytes);
    madvise(region.pages.data() + start, (offset + size - start) / kPageBytes * kPageBytes,
            MADV_REMOVE);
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
  while (!waiting_.empty()) {
    const std::shared_ptr<Node> node = waiting_.front().lock();
    waiting_.pop_front();
    if (!node || node->error() != 0 || node->handed_over()) continue;
    return job_.graph.Wake(*node);
  }
}

void Pool::Trim() {
  std::erase_if(slabs_, [](const auto& entry) { return entry.second.ranges.unused(); });
}

}  // namespace clutch::client

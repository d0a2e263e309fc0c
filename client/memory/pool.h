#pragma once

#include <deque>
#include <functional>
#include <map>

#include "client/memory/range_allocator.h"
#include "client/memory/region.h"

namespace clutch::client {

// Cuts blocks from regions, which it takes on demand. It must outlive its blocks.
class Pool final : Session::Observer {
 public:
  struct Shape {
    // Between the two, a new region is as large as all the others together.
    size_t min_region_bytes;
    size_t max_region_bytes;
    size_t alignment;
    // Gives back the pages of all but the latest free blocks, where they would count against a
    // quota.
    bool returns_pages = false;
  };

  Pool(Session& session, RegionSource& source, Shape shape, size_t max_bytes = SIZE_MAX)
      : Observer(session),
        max_bytes(max_bytes),
        session_(session),
        source_(source),
        shape_(shape) {}

  Block Allocate(size_t size) MAY_UNLOCK;
  // Nothing if no region has room now.
  Block TryAllocate(size_t size);
  bool can_grow() const { return growing_ == 0 && bytes_ < max_bytes; }
  void Grow(size_t for_size = 0) MAY_UNLOCK;
  // Gives back the regions that have no block.
  void Trim(const Region* kept = nullptr);
  // Called once a block is freed or a region added. It returns false if it needs none any more.
  void WakeWhenFreed(std::function<bool()> wake) { waiting_.push_back(std::move(wake)); }

  // Past this, can_grow() is false.
  size_t max_bytes;

 private:
  friend class Block;
  struct Slab {
    std::shared_ptr<Region> region;
    RangeAllocator ranges;
  };
  struct FreeRange {
    uint64_t region;
    size_t start;
    size_t end;
  };

  void Free(const Region& region, size_t offset, size_t size);
  // Of those that have stayed free for longest, until no more than that many bytes are left.
  void ReturnPages(size_t kept_bytes);
  void WakeNext();
  void OnIdle() override;

  Session& session_;
  RegionSource& source_;
  const Shape shape_;
  std::map<uint64_t, Slab> slabs_;
  size_t bytes_ = 0;
  int growing_ = 0;
  // With `returns_pages`: those that still have their pages, oldest first.
  std::deque<FreeRange> resident_;
  std::deque<std::function<bool()>> waiting_;
};

}  // namespace clutch::client

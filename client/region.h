// Host memory that the worker has mapped, and the pools that hand out parts of it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/job.h"
#include "client/range_allocator.h"

namespace clutch::client {

class Region {
 public:
  // Shared with this process if the job shares memory. `pin_for` is a context's id, or zero.
  // `fd`, if given, receives the shared memory. May let go of the lock.
  static std::shared_ptr<Region> Create(Job& job, size_t size, uint64_t pin_for, Fd* fd = nullptr);

  Region(Job& job, uint64_t id, Mapping pages) : id(id), pages(std::move(pages)), job_(job) {}
  ~Region() { job_.SendRelease(id); }

  const uint64_t id;
  // Empty if only the worker has it.
  const Mapping pages;

 private:
  Job& job_;
};

class Pool;

// A part of a region. It goes back to its pool, if it has one, when destroyed.
class Block {
 public:
  Block() = default;
  Block(std::shared_ptr<Region> region, size_t offset, size_t size, Pool* pool = nullptr)
      : region_(std::move(region)), offset_(offset), size_(size), pool_(pool) {}
  Block(Block&&) = default;
  Block& operator=(Block other) noexcept;
  ~Block();

  explicit operator bool() const { return region_ != nullptr; }
  const std::shared_ptr<Region>& region() const { return region_; }
  size_t offset() const { return offset_; }
  // Null if only the worker has it.
  char* data() const {
    return region_ && region_->pages.data() ? region_->pages.data() + offset_ : nullptr;
  }
  void Describe(wire::Place& place) const;

 private:
  std::shared_ptr<Region> region_;
  size_t offset_ = 0;
  size_t size_ = 0;
  Pool* pool_ = nullptr;
};

// Cuts blocks from regions of one size, which are made on demand. It must outlive its blocks.
class Pool final : public Trimmable {
 public:
  struct Shape {
    size_t region_bytes;
    size_t max_regions;
    size_t alignment;
    uint64_t pin_for;
    // Gives a large block's pages back at once, where they would count against a quota.
    bool returns_pages = false;
  };

  Pool(Job& job, Shape shape);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Nothing if no region has room now.
  Block TryAllocate(size_t size);
  bool can_grow() const { return slabs_.size() + growing_ < shape_.max_regions; }
  // May let go of the lock.
  void Grow();
  // Wakes the node once a block is freed or a region added.
  void WakeWhenFreed(const std::shared_ptr<Node>& node) { waiting_.push_back(node); }

  void Trim() override;

 private:
  friend class Block;

  struct Slab {
    std::shared_ptr<Region> region;
    RangeAllocator ranges;
  };

  void Free(const Region& region, size_t offset, size_t size);
  void WakeNext();

  Job& job_;
  const Shape shape_;
  std::map<uint64_t, Slab> slabs_;
  size_t growing_ = 0;
  std::deque<std::weak_ptr<Node>> waiting_;
};

}  // namespace clutch::client

// Host memory that the worker has mapped, and the pools that hand out parts of it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/memory/copy_on_fork.h"
#include "client/memory/range_allocator.h"
#include "client/memory/shared_pages.h"

namespace clutch::client {

class Region {
 public:
  // Shared with this process if the session has shared memory. `pin_for` is a context's id, or
  // zero.
  static std::shared_ptr<Region> Create(Session& session, size_t size, uint64_t pin_for) MAY_UNLOCK;

  Region(Session& session, SharedPages pages)
      : id(session.NewId()), pages(std::move(pages)), session_(session) {}
  ~Region() { session_.SendRelease(id); }

  // Null if only the worker has it.
  char* data() const { return pages.view().data(); }
  // For the parts that the application has pointers into.
  CopyOnFork& copy_on_fork();

  const uint64_t id;
  const SharedPages pages;

 private:
  Session& session_;
  std::optional<CopyOnFork> copy_on_fork_;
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
  size_t size() const { return size_; }
  // Null if only the worker has it.
  char* data() const { return region_ && region_->data() ? region_->data() + offset_ : nullptr; }
  void Describe(wire::Place& place) const;

 private:
  std::shared_ptr<Region> region_;
  size_t offset_ = 0;
  size_t size_ = 0;
  Pool* pool_ = nullptr;
};

// Cuts blocks from regions, which are made on demand. It must outlive its blocks.
class Pool final : Session::Observer {
 public:
  struct Shape {
    // Between the two, a new region is as large as all the others together.
    size_t min_region_bytes;
    size_t max_region_bytes;
    size_t max_regions;
    size_t alignment;
    uint64_t pin_for;
    // Gives a large block's pages back at once, where they would count against a quota.
    bool returns_pages = false;
  };

  Pool(Session& session, Shape shape) : Observer(session), session_(session), shape_(shape) {}

  Block Allocate(size_t size) MAY_UNLOCK;
  // Nothing if no region has room now.
  Block TryAllocate(size_t size);
  bool can_grow() const { return slabs_.size() + growing_ < shape_.max_regions; }
  void Grow(size_t for_size = 0) MAY_UNLOCK;
  // Called once a block is freed or a region added. It returns false if it needs none any more.
  void WakeWhenFreed(std::function<bool()> wake) { waiting_.push_back(std::move(wake)); }

 private:
  friend class Block;

  struct Slab {
    std::shared_ptr<Region> region;
    RangeAllocator ranges;
  };

  void Free(const Region& region, size_t offset, size_t size);
  void WakeNext();
  void OnIdle() override;

  Session& session_;
  const Shape shape_;
  std::map<uint64_t, Slab> slabs_;
  size_t growing_ = 0;
  std::deque<std::function<bool()>> waiting_;
};

}  // namespace clutch::client

// Host memory that the worker has mapped.
#pragma once

#include <memory>

#include "client/memory/copy_on_fork.h"
#include "client/memory/shared_pages.h"

namespace clutch::client {

class Region {
 public:
  // Shared with this process if the session has shared memory. `pin_for` is a context's id, or
  // zero.
  static std::shared_ptr<Region> Create(Session& session, size_t size, uint64_t pin_for) MAY_UNLOCK;

  Region(Session& session, size_t size, SharedPages pages,
         std::optional<size_t> staging_offset = {})
      : id(session.NewId()),
        size(size),
        pages(std::move(pages)),
        staging_offset(staging_offset),
        session_(session) {}
  ~Region() { session_.SendRelease(id); }

  // Comes at once. With `settled`, waits until the worker has done it and all before it.
  void CreateInWorker(uint64_t pin_for, bool settled = false) MAY_UNLOCK;

  // Null if only the worker has it.
  char* data() const { return pages.view().data(); }
  // For the parts that the application has pointers into.
  CopyOnFork& copy_on_fork();

  const uint64_t id;
  const size_t size;
  const SharedPages pages;
  // Set for a part of the staging area, of which each end has its own copy.
  const std::optional<size_t> staging_offset;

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
  bool pooled() const { return pool_ != nullptr; }
  // Null if only the worker has it.
  char* data() const { return region_ && region_->data() ? region_->data() + offset_ : nullptr; }
  void Describe(wire::Place& place) const;

 private:
  std::shared_ptr<Region> region_;
  size_t offset_ = 0;
  size_t size_ = 0;
  Pool* pool_ = nullptr;
};

// Where regions come from, and where they go when they are no longer needed.
class RegionSource {
 public:
  // Of at least that size. Its bytes may be any that the job has had.
  virtual std::shared_ptr<Region> Take(size_t size) MAY_UNLOCK = 0;
  virtual void TakeBack(std::shared_ptr<Region> region) = 0;

 protected:
  ~RegionSource() = default;
};

}  // namespace clutch::client

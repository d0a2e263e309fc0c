// Where a memory object's bytes live, as far as this process is concerned.
#pragma once

#include "client/memory/adoption.h"
#include "client/memory/heap.h"
#include "client/memory/mirror.h"

namespace clutch::client {

class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  // The device's own bytes, if this process has them.
  virtual char* in_place() const { return nullptr; }
  // Where the object's first byte is when mapped.
  virtual char* MapBase() = 0;
  // Each comes before the command is made, and is a chance to move where that is cheaper. `alone`
  // says that there is no other map.
  virtual void PrepareMap(size_t /*bytes*/, bool /*alone*/) MAY_UNLOCK {}
  virtual void PrepareLaunch() {}
  // What holds MapBase(), if that is the application's memory and shared.
  virtual const Adoption* adoption() const { return nullptr; }
  // If the device works in place of the application's memory: what keeps the two equal, and whether
  // an earlier object stands for some of the same memory.
  virtual Mirror* mirror() { return nullptr; }
  virtual bool aliased() const { return false; }
};

// A block of shared pages, from a slab or a region of its own. Until UseInPlace(), the driver has
// the bytes, and this is a copy for maps.
class BlockBacking : public Backing {
 public:
  // Null if a buffer with these flags is not worth one.
  static std::unique_ptr<BlockBacking> Create(Heap& heap, cl_mem_flags flags, size_t size,
                                              bool for_use_in_place) MAY_UNLOCK;
  BlockBacking(Heap& heap, bool pinned) : heap_(heap), pinned_(pinned) {}
  ~BlockBacking() override;

  const Block& block() const { return block_; }
  virtual void UseInPlace() { in_place_ = true; }
  char* in_place() const override { return in_place_ ? block_.data() : nullptr; }
  char* MapBase() override;

 protected:
  void SetBlock(Block block);
  Block TakeBlock();

  Heap& heap_;
  const bool pinned_;

 private:
  Block block_;
  bool in_place_ = false;
  bool mapped_ = false;
};

// Only the driver has the bytes. Maps go to `host`, or without that to a copy.
class DriverBacking final : public Backing {
 public:
  DriverBacking(Context& context, size_t size, char* host)
      : context_(context), size_(size), map_base_(host) {}

  void PrepareMap(size_t bytes, bool alone) MAY_UNLOCK override;
  char* MapBase() override;

 private:
  Context& context_;
  const size_t size_;
  char* map_base_;
  std::unique_ptr<BlockBacking> pinned_copy_;
  std::unique_ptr<char, void (*)(void*)> small_copy_{nullptr, std::free};
  Mapping large_copy_;
};

}  // namespace clutch::client

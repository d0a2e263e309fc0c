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
  // What holds MapBase(), if that is the application's memory and shared.
  virtual const Adoption* adoption() const { return nullptr; }
  // If the device works in place of the application's memory: what keeps the two equal, and whether
  // an earlier object stands for some of the same memory.
  virtual Mirror* mirror() { return nullptr; }
  virtual bool aliased() const { return false; }
};

// Only the driver has the bytes. Maps go to `host`, or without that to a private copy.
class DriverBacking final : public Backing {
 public:
  DriverBacking(size_t size, char* host) : size_(size), map_base_(host) {}

  char* MapBase() override;

 private:
  const size_t size_;
  char* map_base_;
  std::unique_ptr<char, void (*)(void*)> small_copy_{nullptr, std::free};
  Mapping large_copy_;
};

// A block of shared pages, from a slab or a region of its own. Until UseInPlace(), the driver has
// the bytes, and this is a copy for maps.
class BlockBacking : public Backing {
 public:
  // Null if a buffer with these flags is not worth one.
  static std::unique_ptr<BlockBacking> Create(Context& context, cl_mem_flags flags, size_t size,
                                              bool for_use_in_place) MAY_UNLOCK;
  BlockBacking(Heap& heap, Block block, bool pinned);
  ~BlockBacking() override;

  const Block& block() const { return block_; }
  virtual void UseInPlace() { in_place_ = true; }

  char* in_place() const override { return in_place_ ? block_.data() : nullptr; }
  char* MapBase() override;

 protected:
  void FreeBlock();

  Heap& heap_;

 private:
  Block block_;
  bool in_place_ = false;
  bool mapped_ = false;
};

// The application's memory, with a twin in shared pages. The twin starts with its bytes.
class HostBacking final : public BlockBacking {
 public:
  // Null if the twin would be neither adopted nor used in place.
  static std::unique_ptr<BlockBacking> Create(Context& context, std::span<char> host, size_t size,
                                              bool for_use_in_place) MAY_UNLOCK;
  HostBacking(Heap& heap, Block twin, bool pinned, std::span<char> host, bool constant)
      : BlockBacking(heap, std::move(twin), pinned), host_(host), constant_(constant) {}
  ~HostBacking() override;

  void UseInPlace() override;

  char* MapBase() override { return host_.data(); }
  const Adoption* adoption() const override { return adoption_.get(); }
  Mirror* mirror() override { return mirror_ ? &*mirror_ : nullptr; }
  bool aliased() const override { return aliased_; }

 private:
  const std::span<char> host_;
  const bool constant_;
  std::unique_ptr<Adoption> adoption_;
  std::optional<Mirror> mirror_;
  bool aliased_ = false;
};

}  // namespace clutch::client

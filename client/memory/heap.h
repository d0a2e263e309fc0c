// A context's host memory: its pools, and what is known of the application's addresses.
#pragma once

#include <array>
#include <chrono>

#include "client/memory/pool.h"
#include "client/memory/range_set.h"
#include "client/memory/spare_regions.h"
#include "client/platform/context.h"

namespace clutch::client {

class Memory;
struct SvmSlab;

struct Heap {
  // Larger transfers use `bulk_staging`, so that they cannot starve small ones.
  static constexpr size_t kSmallTransferBytes = size_t{64} << 10;
  static constexpr size_t kMaxPooledBytes = size_t{16} << 20;

  static Heap& Of(Context& context) { return context.Attached<Heap>(); }
  explicit Heap(Context& context);
  ~Heap();

  Pool& StagingFor(size_t transfer_bytes);

  // From a pool, unless it is large.
  Block Allocate(size_t size, bool pin) MAY_UNLOCK;
  // In a region of its own.
  Block AllocateApart(size_t offset, size_t size, bool pin) MAY_UNLOCK;
  // Keeps the block's region for reuse, if that is its own.
  void Recycle(Block block, bool pin);

  // Each gives what holds the whole range, if anything does.
  Memory* FindSvm(const void* address, size_t size = 1) const;
  Block FindPinned(const char* address, size_t size) const;

  Session& session;
  // The context's id, if transfers are faster from pinned pages.
  const uint64_t pins_for;
  SpareRegions regions;
  SpareRegions pinned_regions;
  // The device works on the first in place, and reaches the second by DMA.
  Pool buffers;
  Pool pinned_buffers;
  Pool small_staging;
  Pool bulk_staging;

  // Blocks that the device reaches by DMA, by their address here.
  std::map<const char*, const Block*> pinned;
  // The application owns these until clSVMFree.
  std::map<const char*, std::shared_ptr<Memory>> svm;
  // By flags, what the next small allocation is cut from.
  std::map<cl_svm_mem_flags, std::weak_ptr<SvmSlab>> svm_slabs;

  // What unfinished downloads will write.
  RangeSet downloads;
  // The application's memory that kernels reach.
  RangeSet device_visible;
  // By the bit width of their size: until when new USE_HOST_PTR buffers are expected to be used too
  // little to pay for their adoption.
  std::array<std::chrono::steady_clock::time_point, 65> short_lived_until = {};
};

}  // namespace clutch::client

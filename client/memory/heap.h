// A context's host memory: its pools, and what is known of the application's addresses.
#pragma once

#include "client/memory/range_set.h"
#include "client/memory/region.h"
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

  // Each gives what holds the whole range, if anything does.
  Memory* FindSvm(const void* address, size_t size = 1) const;
  Block FindPinned(const char* address, size_t size) const;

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
};

}  // namespace clutch::client

#include "client/memory/heap.h"

#include "client/memory/link_staging.h"
#include "client/memory/memory.h"

namespace clutch::client {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kMaxUnpooledPins = 4096;

// The entry with the greatest address that is not above `address`.
template <typename Map>
auto AtOrBelow(const Map& map, const char* address) {
  const auto above = map.upper_bound(address);
  return above == map.begin() ? map.end() : std::prev(above);
}

bool Holds(const char* start, size_t length, const char* address, size_t size) {
  const auto offset = static_cast<size_t>(address - start);
  return offset <= length && size <= length - offset;
}

Pool StagingPool(const Context& context, Heap& heap, size_t bytes, size_t alignment) {
  return {context.session,
          context.host_access.pins_pages ? heap.pinned_regions : heap.regions,
          {bytes, bytes, alignment},
          bytes};
}

}  // namespace

Heap::Heap(Context& context)
    : session(context.session),
      pins_for(context.host_access.pins_pages ? context.id : 0),
      regions(session, 0),
      pinned_regions(session, context.id),
      buffers(session, regions,
              {64 * kMiB, 64 * kMiB,
               std::max<size_t>(128, context.Largest<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8),
               session.memory_limited()}),
      // Pinning takes time and memory, so this one starts small.
      pinned_buffers(session, pinned_regions, {0, 64 * kMiB, kPageBytes}),
      small_staging(StagingPool(context, *this, kMiB, 128)),
      bulk_staging(StagingPool(context, *this, session.has_shared_memory() ? 32 * kMiB : 8 * kMiB,
                               kPageBytes)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation throws.
Heap::~Heap() {
  if (pins_for != 0 && session.staging_area() != nullptr) LinkStaging::Of(session).Trim();
}

Pool& Heap::StagingFor(size_t transfer_bytes) {
  if (transfer_bytes <= kSmallTransferBytes) return small_staging;
  return session.staging_area() != nullptr ? LinkStaging::Of(session).PoolFor(pins_for)
                                           : bulk_staging;
}

Block Heap::Allocate(size_t size, bool pin) {
  // Free parts of a pinned slab cannot be given back, and would count against a quota.
  const bool exact = pin && session.memory_limited() && pinned.size() < kMaxUnpooledPins;
  if (size > kMaxPooledBytes || exact) return AllocateApart(0, size, pin);
  return (pin ? pinned_buffers : buffers).Allocate(size);
}

Block Heap::AllocateApart(size_t offset, size_t size, bool pin) {
  return {(pin ? pinned_regions : regions).Take(offset + size), offset, size};
}

void Heap::Recycle(Block block, bool pin) {
  // A transfer may still be using a map of it.
  if (block && !block.pooled() && block.region().use_count() == 1)
    (pin ? pinned_regions : regions).TakeBack(block.region());
}

Memory* Heap::FindSvm(const void* address, size_t size) const {
  const auto* at = static_cast<const char*>(address);
  const auto found = AtOrBelow(svm, at);
  if (found == svm.end() || !Holds(found->first, found->second->size, at, size)) return nullptr;
  return found->second.get();
}

Block Heap::FindPinned(const char* address, size_t size) const {
  const auto found = AtOrBelow(pinned, address);
  if (found == pinned.end() || !Holds(found->first, found->second->size(), address, size))
    return {};
  const std::shared_ptr<Region>& region = found->second->region();
  return {region, static_cast<size_t>(address - region->data()), size};
}

}  // namespace clutch::client

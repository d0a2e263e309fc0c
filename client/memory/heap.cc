#include "client/memory/heap.h"

#include "client/memory/memory.h"

namespace clutch::client {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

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

Pool::Shape StagingShape(const Context& context, size_t bytes, size_t alignment) {
  return {bytes, bytes, 1, alignment, context.host_access.pins_pages ? context.id : 0};
}

}  // namespace

Heap::Heap(Context& context)
    : buffers(context.session,
              {64 * kMiB, 64 * kMiB, SIZE_MAX,
               std::max<size_t>(128, context.Largest<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8),
               0, context.session.memory_limited()}),
      // Pinning takes time and memory, so this one starts small.
      pinned_buffers(context.session, {0, 64 * kMiB, SIZE_MAX, kPageBytes, context.id}),
      small_staging(context.session, StagingShape(context, kMiB, 128)),
      bulk_staging(context.session,
                   StagingShape(context, context.session.has_shared_memory() ? 32 * kMiB : 8 * kMiB,
                                kPageBytes)) {}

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

#include "client/memory/range_allocator.h"

namespace clutch::client {

void RangeAllocator::Insert(size_t offset, size_t size) {
  by_offset_.emplace(offset, size);
  by_size_.emplace(size, offset);
}

void RangeAllocator::Erase(size_t offset, size_t size) {
  by_offset_.erase(offset);
  by_size_.erase({size, offset});
}

std::optional<size_t> RangeAllocator::Allocate(size_t size) {
  const auto best = by_size_.lower_bound({size, 0});
  if (best == by_size_.end()) return std::nullopt;
  const auto [free_size, offset] = *best;
  Erase(offset, free_size);
  if (free_size > size) Insert(offset + size, free_size - size);
  return offset;
}

void RangeAllocator::Free(size_t offset, size_t size) {
  if (const auto next = by_offset_.find(offset + size); next != by_offset_.end()) {
    size += next->second;
    Erase(next->first, next->second);
  }
  if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
    const auto [start, length] = *std::prev(after);
    if (start + length == offset) {
      Erase(start, length);
      offset = start;
      size += length;
    }
  }
  Insert(offset, size);
}

}  // namespace clutch::client

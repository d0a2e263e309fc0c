#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>

namespace clutch::client {

// Hands out parts of [0, capacity), best fit first, in logarithmic time.
class RangeAllocator {
 public:
  explicit RangeAllocator(size_t capacity) : capacity_(capacity) { Insert(0, capacity); }

  std::optional<size_t> Allocate(size_t size);
  void Free(size_t offset, size_t size);
  size_t capacity() const { return capacity_; }
  bool unused() const { return by_size_.contains({capacity_, 0}); }

 private:
  void Insert(size_t offset, size_t size);
  void Erase(size_t offset, size_t size);

  size_t capacity_;
  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
};

}  // namespace clutch::client

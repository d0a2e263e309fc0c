#pragma once

#include <map>
#include <span>

namespace clutch::client {

// Ranges of this process's memory, which may overlap and repeat.
class RangeSet {
 public:
  void Add(std::span<const char> range);
  void Remove(std::span<const char> range);
  // Never wrongly false.
  bool MayOverlap(std::span<const char> range) const;

 private:
  std::multimap<const char*, size_t> ranges_;
  size_t longest_ = 0;
};

}  // namespace clutch::client

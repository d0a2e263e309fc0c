#include "client/memory/range_set.h"

#include <algorithm>

namespace clutch::client {

void RangeSet::Add(std::span<const char> range) {
  longest_ = std::max(ranges_.empty() ? 0 : longest_, range.size());
  ranges_.emplace(range.data(), range.size());
}

void RangeSet::Remove(std::span<const char> range) {
  auto entry = ranges_.lower_bound(range.data());
  while (entry->second != range.size()) ++entry;
  ranges_.erase(entry);
}

bool RangeSet::MayOverlap(std::span<const char> range) const {
  // Looks at the nearest ranges below its end. After too many, it answers the safe way.
  constexpr int kMaxSteps = 32;
  auto entry = ranges_.lower_bound(range.data() + range.size());
  for (int step = 0; entry != ranges_.begin(); ++step) {
    --entry;
    if (entry->first + longest_ <= range.data()) return false;
    if (step == kMaxSteps || entry->first + entry->second > range.data()) return true;
  }
  return false;
}

}  // namespace clutch::client

#include "client/memory/box.h"

#include <algorithm>
#include <cstring>

#include "client/process/parallel_copy.h"

namespace clutch::client {

Chunk NextChunk(const Sizes& extent, size_t done, size_t limit) {
  const size_t row = extent[0];
  const size_t slice = row * extent[1];
  const Sizes origin = {done % row, done % slice / row, done / slice};
  if (row > limit) return {origin, {std::min(limit, row - origin[0]), 1, 1}};
  if (slice > limit) return {origin, {row, std::min(limit / row, extent[1] - origin[1]), 1}};
  return {origin, {row, extent[1], std::min(limit / slice, extent[2] - origin[2])}};
}

void CopyBox(char* to, Pitches to_pitches, const char* from, Pitches from_pitches, Sizes extent,
             bool spare_equal) {
  const size_t bytes = Volume(extent);
  if (to_pitches.SpanOf(extent) == bytes && from_pitches.SpanOf(extent) == bytes) {
    if (!spare_equal) return ParallelCopy(to, from, bytes);
    extent = {bytes, 1, 1};
  }
  const auto copy = [&](size_t done, size_t left) {
    const size_t rows = done / extent[0];
    for (Sizes at = {done % extent[0], rows % extent[1], rows / extent[1]}; left != 0; at[0] = 0) {
      const size_t length = std::min(left, extent[0] - at[0]);
      char* target = to + to_pitches.OffsetOf(at);
      const char* source = from + from_pitches.OffsetOf(at);
      if (!spare_equal || std::memcmp(target, source, length) != 0)
        std::memmove(target, source, length);
      left -= length;
      if (++at[1] == extent[1]) at = {0, 0, at[2] + 1};
    }
  };
  const bool overlap =
      to + to_pitches.SpanOf(extent) > from && from + from_pitches.SpanOf(extent) > to;
  overlap ? copy(0, bytes) : InParallel(bytes, copy);
}

bool BoxesOverlap(size_t first, size_t second, const Sizes& extent, Pitches pitches) {
  // They meet if the distance is dz slices, dy rows and dx bytes, each smaller than the extent.
  // Only the nearest multiples of each pitch can leave a remainder that is small enough.
  const auto gap = [](size_t a, size_t b) { return a > b ? a - b : b - a; };
  const size_t distance = gap(first, second);
  for (const size_t slices : {distance / pitches.slice, distance / pitches.slice + 1}) {
    const size_t rest = gap(distance, slices * pitches.slice);
    for (const size_t rows : {rest / pitches.row, rest / pitches.row + 1}) {
      if (slices < extent[2] && rows < extent[1] && gap(rest, rows * pitches.row) < extent[0])
        return true;
    }
  }
  return false;
}

}  // namespace clutch::client

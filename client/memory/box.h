// Three-dimensional ranges of pitched memory.
#pragma once

#include <array>
#include <cstddef>

namespace clutch::client {

using Sizes = std::array<size_t, 3>;

struct Pitches {
  size_t row = 0;
  size_t slice = 0;

  bool operator==(const Pitches&) const = default;
  // Of rows that lie without gaps. Here and below, x counts bytes.
  static Pitches Tight(const Sizes& extent) { return {extent[0], extent[0] * extent[1]}; }
  size_t OffsetOf(const Sizes& at) const { return at[0] + at[1] * row + at[2] * slice; }
  // From the box's first byte to just past its last.
  size_t SpanOf(const Sizes& extent) const {
    return OffsetOf({extent[0], extent[1] - 1, extent[2] - 1});
  }
};

// A box's first point in a memory object. Images count pixels and have no pitches.
struct Corner {
  Sizes origin = {};
  Pitches pitches;
};

struct Chunk {
  Sizes origin = {};
  Sizes extent = {};
};

inline size_t Volume(const Sizes& extent) { return extent[0] * extent[1] * extent[2]; }

// The largest box of at most `limit` elements that continues `extent` after its first `done`
// elements, in the order of memory.
Chunk NextChunk(const Sizes& extent, size_t done, size_t limit);

// With `spare_equal`, does not write where the bytes are equal already: an application's own memory
// can be read-only, or a file's.
void CopyBox(char* to, Pitches to_pitches, const char* from, Pitches from_pitches, Sizes extent,
             bool spare_equal = false);

// Whether two boxes of one extent and the same pitches, at these offsets, have a byte in common.
bool BoxesOverlap(size_t first, size_t second, const Sizes& extent, Pitches pitches);

}  // namespace clutch::client

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "client/memory/box.h"
#include "client/memory/range_allocator.h"

namespace clutch::client {
namespace {

std::vector<size_t> OffsetsIn(size_t start, const Sizes& extent, Pitches pitches) {
  std::vector<size_t> offsets(Volume(extent));
  for (size_t i = 0; i < offsets.size(); ++i) {
    offsets[i] = start + pitches.OffsetOf(
                             {i % extent[0], i / extent[0] % extent[1], i / extent[0] / extent[1]});
  }
  return offsets;
}

TEST(Box, ChunksCoverABoxOnceAndInOrder) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const Sizes extent = {1 + random() % 9, 1 + random() % 5, 1 + random() % 5};
    const size_t limit = 1 + random() % 60;
    const Pitches tight = Pitches::Tight(extent);
    size_t done = 0;
    while (done < Volume(extent)) {
      const Chunk chunk = NextChunk(extent, done, limit);
      ASSERT_LE(Volume(chunk.extent), limit);
      for (const size_t offset : OffsetsIn(tight.OffsetOf(chunk.origin), chunk.extent, tight))
        ASSERT_EQ(offset, done++);
    }
    ASSERT_EQ(done, Volume(extent));
  }
}

TEST(Box, OverlapAgreesWithCountingBytes) {
  std::mt19937 random(2);
  for (int round = 0; round < 20'000; ++round) {
    const Sizes extent = {1 + random() % 4, 1 + random() % 3, 1 + random() % 3};
    const size_t row = extent[0] + random() % 5;
    const Pitches pitches = {row, row * (extent[1] + random() % 4)};
    const size_t starts[] = {random() % 80, random() % 80};
    std::set<size_t> both;
    for (const size_t start : starts)
      std::ranges::copy(OffsetsIn(start, extent, pitches), std::inserter(both, both.end()));
    ASSERT_EQ(BoxesOverlap(starts[0], starts[1], extent, pitches),
              both.size() != 2 * Volume(extent));
  }
}

TEST(RangeAllocator, NeverOverlapsAndBecomesWholeAgain) {
  std::mt19937 random(3);
  RangeAllocator ranges(1000);
  std::vector<bool> taken(1000);
  std::vector<std::pair<size_t, size_t>> held;
  for (int round = 0; round < 5000 || !held.empty(); ++round) {
    const size_t size = 1 + random() % 90;
    if (const auto offset =
            round < 5000 && random() % 3 != 0 ? ranges.Allocate(size) : std::nullopt) {
      for (size_t at = *offset; at < *offset + size; ++at) ASSERT_FALSE(taken.at(at));
      std::fill_n(taken.begin() + static_cast<ptrdiff_t>(*offset), size, true);
      held.emplace_back(*offset, size);
    } else if (!held.empty()) {
      std::swap(held[random() % held.size()], held.back());
      ranges.Free(held.back().first, held.back().second);
      std::fill_n(taken.begin() + static_cast<ptrdiff_t>(held.back().first), held.back().second,
                  false);
      held.pop_back();
    }
  }
  EXPECT_EQ(ranges.Allocate(1000), 0U);
}

}  // namespace
}  // namespace clutch::client

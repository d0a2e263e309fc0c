#include "daemon/worker/objects/clearing_steps.h"

#include <gtest/gtest.h>

namespace clutch::worker {
namespace {

TEST(ClearingSteps, CoverABufferWithNoFillThatCountsPast31Bits) {
  using Kind = ClearingStep::Kind;
  for (const uint64_t gib : {0, 1, 2, 15, 16, 17, 33, 190}) {
    for (const uint64_t more : {1, 7, 8, 1003, (1 << 30) - 1, 1 << 30}) {
      const uint64_t size = (gib << 30) + more;
      uint64_t offset = 0;
      while (offset < size) {
        const ClearingStep step = ClearingStep::At(offset, size);
        ASSERT_GT(step.bytes, 0U);
        const uint64_t limit = step.kind == Kind::kFill ? INT32_MAX * step.pattern_bytes() - offset
                               : step.kind == Kind::kWrite ? ClearingStep::kWordBytes
                                                           : offset;
        ASSERT_LE(step.bytes, limit) << size;
        ASSERT_TRUE(step.kind != Kind::kFill || (offset % step.pattern_bytes() == 0 &&
                                                 offset / step.pattern_bytes() < INT32_MAX));
        offset += step.bytes;
      }
      EXPECT_EQ(offset, size);
    }
  }
}

}  // namespace
}  // namespace clutch::worker

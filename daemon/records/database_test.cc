#include "daemon/records/database.h"

#include <gtest/gtest.h>

namespace clutch::daemon {
namespace {

TEST(Database, KeepsTheLatestJobsAndTheirUsageForLonger) {
  Database database(":memory:", 2000);
  const absl::Time now = absl::Now();
  const int64_t period = absl::ToUnixSeconds(now);
  const int64_t long_ago = absl::ToUnixSeconds(now - Database::kUsageKeptFor - absl::Hours(1));
  for (uint64_t round = 0; round < 3; ++round) {
    Batch batch;
    for (uint64_t id = round * 1000 + 1; id <= round * 1000 + 1000; ++id) {
      batch.jobs[id] = {"ann", {}, now + absl::Microseconds(id)};
      batch.jobs[id].summary.set_id(id);
    }
    for (const int64_t start : {period, long_ago})
      batch.usage[start]["ann"] = {.jobs = 1000, .peak_memory_bytes = 7 - round};
    ASSERT_TRUE(database.Write(batch).ok());
  }
  const std::vector<Batch::Job> kept = *database.Jobs({.limit = 5000});
  ASSERT_EQ(kept.size(), 2000U);
  EXPECT_EQ(kept.back().summary.id(), 1001U);
  const Usage usage = database.UsageBetween(0, period + 1)->at("ann");
  EXPECT_EQ(std::pair(usage.jobs, usage.peak_memory_bytes), std::pair(3000UL, 7UL));
  EXPECT_TRUE(database.UsageBetween(0, period)->empty());
}

}  // namespace
}  // namespace clutch::daemon

// The history of jobs, and usage.
#include "tests/system/fleet/fixture.h"

namespace clutch::test {
namespace {

class Records : public Fleet {
 protected:
  Json History() const { return Query({"ps", "--all"})["jobs"]; }
  Json UsageOfOne() const { return Query({"usage"})["tenants"].at(0); }
  void RunJob() const {
    ASSERT_TRUE(Solves(Solve()));
    ASSERT_TRUE(Eventually([&] {
      return History().back()["state"] == "ended" && !History().back()["ended_at"].is_null();
    }));
  }
};

TEST_F(Records, OutlastEveryKindOfRestartAndNoIdComesTwice) {
  ASSERT_TRUE(Start());
  RunJob();
  Restart();
  RunJob();
  Stop();
  ASSERT_TRUE(Start());
  Process held(Actor({"hold", "32"}));
  ASSERT_TRUE(held.Await("holding"));
  ASSERT_TRUE(Eventually([&] { return ReadFile(state / "records.sqlite")->contains("hold 32"); }));
  // The write that has begun is over once this has been answered.
  History();
  daemon->Signal(SIGKILL);
  ASSERT_TRUE(Start());
  RunJob();

  const Json jobs = History();
  ASSERT_EQ(jobs.size(), 4U);
  double seconds = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    EXPECT_EQ(jobs[i]["id"], i + 1);
    EXPECT_THAT(jobs[i]["started_at"], testing::MatchesRegex("20..-..-..T..:..:..Z"));
    EXPECT_LE(jobs[i]["started_at"], jobs[i]["ended_at"]);
    seconds += jobs[i]["device_seconds"].get<double>();
  }
  EXPECT_THAT(jobs[2]["end_reason"], HasSubstr("the daemon was killed"));
  EXPECT_TRUE(Does({"inspect", "1"}, "Ended"));
  EXPECT_EQ(UsageOfOne()["jobs"], 4);
  EXPECT_NEAR(UsageOfOne()["device_seconds"], seconds, 1e-6);
}

TEST_F(Records, UsageIsByTenantAndDateAndCountsAJobOnceAcrossPauses) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartSimulated(""));
  Process alice(Actor({"notebook", "20"}, kAlice));
  ASSERT_TRUE(alice.Await("used 1"));
  EXPECT_EQ(RunToEnd(Actor({"hold", "48"}, kBob)).status, 0);
  ASSERT_TRUE(Does({"pause", "1"}));
  Stop();
  ASSERT_TRUE(StartSimulated(""));
  ASSERT_TRUE(Does({"resume", "1"}));

  const auto own = [&](uid_t user) {
    const Json tenants = Json::parse(RunToEnd(Clutch({"usage", "--json"}, user)).output)["tenants"];
    EXPECT_EQ(tenants.size(), 1U);
    return tenants.at(0);
  };
  EXPECT_EQ(own(kAlice)["jobs"], 1);
  EXPECT_GT(own(kAlice)["memory_byte_seconds"], 0);
  EXPECT_NEAR(own(kAlice)["device_seconds"], Jobs()[0]["device_seconds"], 1e-6);
  EXPECT_EQ(own(kBob)["peak_memory_bytes"], 48 << 20);
  EXPECT_THAT(RunToEnd(Clutch({"ps", "--all"}, kAlice)).output, Not(HasSubstr("hold")));
  EXPECT_TRUE(Says(Clutch({"inspect", "2"}, kAlice), 4, "no job 2 of yours"));

  EXPECT_EQ(Query({"usage", "--since", "2020-01"})["tenants"].size(), 2U);
  Command december = Clutch({"usage", "--since", "2020-12", "--until", "2020-12-31"});
  december.environment["TZ"] = "Asia/Kathmandu";
  EXPECT_TRUE(Says(december, 0, "Nothing was used from 2020-12-01 00:00 to 2021-01-01 00:00"));
  EXPECT_TRUE(Says(Clutch({"usage", "--since", "01/02/2027"}), 2, "is not a date"));
}

TEST_F(Records, OutlastAFullDisk) {
  NEEDS_ROOT();
  MountSmallDisk();
  ASSERT_TRUE(Start());
  ASSERT_TRUE(Eventually([&] { return fs::exists(state / "records.reserve"); }));
  FillDisk();
  RunJob();
  ASSERT_TRUE(daemon->Await("the records wait in memory"));
  Restart();
  RunJob();
  EXPECT_EQ(History().size(), 2U);
  Stop();
  FillDisk();
  ASSERT_TRUE(Start());
  RunJob();
  fs::remove(state / "filler");
  Stop();
  ASSERT_TRUE(Start());
  EXPECT_EQ(History().back()["id"], 3);
  EXPECT_EQ(History().size(), 3U);
  EXPECT_EQ(UsageOfOne()["jobs"], 3);
}

TEST_F(Records, ADamagedFileIsSetAside) {
  ASSERT_TRUE(Start());
  RunJob();
  Stop();
  std::ofstream(state / "records.sqlite") << std::string(9000, 'x');
  ASSERT_TRUE(Start());
  RunJob();
  EXPECT_THAT(daemon->errors(), HasSubstr("records.sqlite.damaged-"));
  EXPECT_EQ(History().at(0)["id"], 2);
}

TEST_F(Records, AStateFolderFromBeforeThemOpensWhole) {
  ASSERT_TRUE(StartRemote());
  const Command solve = Remotely(Solve());
  Stop();
  for (const char* later : {"records.sqlite", "records.sqlite-journal", "last_id"})
    fs::remove(state / later);
  // Only these fields were written.
  const Json grant = Json::parse(*ReadFile(state / "credentials.json"))["grants"][0];
  std::ofstream(state / "credentials.json")
      << Json{{"grants",
               {{{"name", "laptop"}, {"serial", grant["serial"]}, {"expires", grant["expires"]}}}}};
  ASSERT_TRUE(StartRemote());
  EXPECT_TRUE(Solves(solve));
  EXPECT_EQ(Query({"grants"})["grants"][0]["id"], grant["serial"]);
  EXPECT_EQ(*ReadFile(state / "format"), "1\n");
}

}  // namespace
}  // namespace clutch::test

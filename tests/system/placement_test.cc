// Which device a program gets, and when.
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

using testing::ElementsAre;

class Placement : public System {
 protected:
  static bool StartWithTwo(Site& site, const std::string& config = "") {
    return site.Start(
        config + "\n[worker.environment]\nSIM_GPU_DEVICES = '2'\nSIM_GPU_MEMORY = '64MiB'",
        {"--driver", Prefix() / "libsim_gpu.so"});
  }

  Command Holder(const Strings& options, int mebibytes = 1, std::optional<uid_t> uid = {}) const {
    Command command = Actor({"hold", absl::StrCat(mebibytes)}, uid);
    command.arguments.insert(command.arguments.begin() + 2, options.begin(), options.end());
    return command;
  }

  static std::unique_ptr<Process> Started(const Command& command,
                                          const std::string& text = "holding") {
    auto process = std::make_unique<Process>(command);
    EXPECT_TRUE(process->Await(text)) << process->errors();
    return process;
  }

  static std::vector<int> JobsByDevice(const Site& site) {
    std::vector<int> counts;
    const Json list = site.Query({"devices"});
    for (const Json& device : list.at("devices")) counts.push_back(device.at("jobs"));
    return counts;
  }
};

TEST_F(Placement, AProgramSeesTheDevicesThatItNamesInTheirOrder) {
  ASSERT_TRUE(StartWithTwo(*this));
  Command variable = Holder({});
  variable.environment["CLUTCH_DEVICES"] = " 2, 1,";
  const std::unique_ptr<Process> jobs[] = {Started(Holder({"--device", "2"})), Started(variable),
                                           Started(Holder({"--device=2", "--device", "1"}))};
  EXPECT_THAT(JobsByDevice(*this), ElementsAre(0, 3));
  EXPECT_THAT(RunToEnd(Holder({"--device", "3"})).errors, HasSubstr("there is no device 3"));
  for (const char* mistake : {"0", "gpu", "1,any"}) {
    const Outcome outcome = RunToEnd(Holder({"--device", mistake}));
    EXPECT_EQ(outcome.status, 125);
    EXPECT_THAT(outcome.errors, HasSubstr("names no device"));
  }
}

TEST_F(Placement, AnySpreadsProgramsOverDevicesAndDaemons) {
  Site second;
  ASSERT_TRUE(StartWithTwo(*this) && StartWithTwo(second));
  Command any = Holder({"--device", "any"});
  std::vector<std::unique_ptr<Process>> jobs;
  while (jobs.size() < 4) jobs.push_back(std::make_unique<Process>(any));
  for (const auto& job : jobs) ASSERT_TRUE(job->Await("holding"));
  EXPECT_THAT(JobsByDevice(*this), ElementsAre(2, 2));
  any.environment["CLUTCH_SERVERS"] += ",unix:" + second.socket;
  while (jobs.size() < 6) jobs.push_back(Started(any));
  EXPECT_THAT(JobsByDevice(second), ElementsAre(1, 1));
}

TEST_F(Placement, ATenantGetsOnlyItsDevices) {
  ASSERT_TRUE(StartWithTwo(*this, "[tenant.default]\ndevices = [2]"));
  const auto job = Started(Holder({}));
  EXPECT_THAT(JobsByDevice(*this), ElementsAre(0, 1));
  EXPECT_EQ(Query({"devices"})["devices"][0].at("state"), "not allowed");
  for (const Strings& options : {Strings{"--device", "1"}, Strings{"--device", "1", "--wait"}})
    EXPECT_THAT(RunToEnd(Holder(options)).errors,
                HasSubstr("no device 1 that this tenant may use"));
}

TEST_F(Placement, ProgramsWaitForASlotInTheOrderOfTheirComing) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartWithTwo(*this, "[tenant.default]\njobs = 1"));
  const auto first = Started(Holder({}));
  const auto second = Started(Holder({"--wait"}), "number 1 in the queue");
  const auto dismissed = Started(Holder({"--wait"}), "number 2");
  // Its jobs take turns in its slot.
  const std::string hold = Prefix() / "bin/actor hold 1";
  const auto third =
      Started(Clutch({"run", "--wait", "sh", "-c", hold + " </dev/null && " + hold}), "number 3");
  EXPECT_EQ(RunToEnd(Holder({"--wait"}, 1, kBob)).status, 0);

  EXPECT_THAT(RunToEnd(Clutch({"ps"})).output, HasSubstr("queued #3"));
  EXPECT_EQ(RunToEnd(Clutch({"kill", IdOf(Jobs().at(2))}, kBob)).status, 4);
  EXPECT_EQ(RunToEnd(Clutch({"kill", IdOf(Jobs().at(2))})).status, 0);
  EXPECT_EQ(dismissed->Finish(), 125);
  EXPECT_THAT(dismissed->errors(), HasSubstr("killed by root"));
  first->Finish();
  EXPECT_TRUE(second->Await("holding"));
  EXPECT_EQ(Jobs().at(1).at("queue_position"), 1);
  second->Finish();
  EXPECT_EQ(third->Finish(), 0) << third->errors();
  EXPECT_EQ(RunToEnd(Holder({})).status, 0);
}

TEST_F(Placement, MemoryThatAProgramWaitedForIsItsOwnAndGoesToTheFirstInLine) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartWithTwo(*this));
  const std::unique_ptr<Process> running[] = {Started(Holder({"--wait", "--memory", "40MiB"})),
                                              Started(Holder({"--device", "2"}, 40))};
  EXPECT_THAT(JobsByDevice(*this), ElementsAre(1, 1));
  const auto large = Started(Holder({"--wait", "--memory", "60 MiB"}, 1, kAlice), "number 1");
  const auto small = Started(Holder({"--wait", "--memory", "8m"}, 1, kBob), "number 2");
  running[1]->Finish();
  EXPECT_TRUE(large->Await("holding") && small->Await("holding"));
  EXPECT_THAT(JobsByDevice(*this), ElementsAre(2, 1));
  EXPECT_THAT(RunToEnd(Holder({"--wait", "--memory", "1g"})).errors, HasSubstr("that has 1 GiB"));
  EXPECT_EQ(RunToEnd(Holder({"--memory", "1g"})).status, 2);
}

}  // namespace
}  // namespace clutch::test

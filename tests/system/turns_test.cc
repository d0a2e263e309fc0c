// Turns, priorities and the accounts of time. daemon/policy has simulations of the policies.
#include <grp.h>

#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

constexpr char kByTurns[] = "[daemon]\nturns = true\n";
constexpr char kBriefKernels[] = "clEnqueueNDRangeKernel delay=4";

class Turns : public System {
 protected:
  // What the figure of each job grows by in a while, by tenant. "" has the time that passed.
  std::map<std::string, double> GrowthOf(const std::string& figure,
                                         std::chrono::milliseconds time) const {
    std::map<std::string, double> growth;
    for (const double sign : {-1, 1}) {
      const Json jobs = Jobs();
      for (const Json& job : jobs) growth[job.at("tenant")] += sign * job.at(figure).get<double>();
      growth[""] += sign * jobs.at(0).at("age_seconds").get<double>();
      if (sign < 0) std::this_thread::sleep_for(time);
    }
    return growth;
  }

  std::unique_ptr<Process> Busy(uid_t tenant, const Strings& options = {}) const {
    Command command = Actor({"interleave"}, tenant);
    command.arguments.insert(command.arguments.begin() + 2, options.begin(), options.end());
    auto process = std::make_unique<Process>(command);
    EXPECT_TRUE(process->Await("interleaving"));
    return process;
  }
};

TEST_F(Turns, TenantsShareByWeightAndTheirSecondsAddUpToTheDevices) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartSimulated(kByTurns + std::string("[tenant.61001]\nweight = 3"), kBriefKernels));
  const std::unique_ptr<Process> jobs[] = {Busy(kAlice), Busy(kBob), Busy(kBob), Busy(kBob)};
  ASSERT_TRUE(Eventually([&] { return Jobs().at(3).at("launches") > 8; }));
  auto seconds = GrowthOf("device_seconds", 2s);
  EXPECT_NEAR(seconds["61001"] / seconds["61002"], 3, 0.45);
  EXPECT_NEAR((seconds["61001"] + seconds["61002"]) / seconds[""], 0.9, 0.11);
  auto waited = GrowthOf("waited_seconds", 300ms);
  EXPECT_GT(waited["61002"], 2 * waited[""]);
  for (const auto& job : jobs) EXPECT_EQ(job->Finish(), 0) << job->output();
}

TEST_F(Turns, AStoppedOrDeadHolderDoesNotKeepTheDevice) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartSimulated(kByTurns, kBriefKernels));
  const auto holder = Busy(kAlice);
  const int worker = AwaitJob(*holder, "running").at("worker_pid");
  kill(worker, SIGSTOP);
  const auto other = Busy(kBob);
  for (const int signal : {SIGSTOP, SIGKILL}) {
    kill(worker, signal);
    const int before = Jobs().back().at("launches");
    EXPECT_TRUE(Eventually([&] { return Jobs().back().at("launches") > before + 50; }));
  }
  EXPECT_EQ(other->Finish(), 0);
}

TEST_F(Turns, AJobsOtherQueuesGoPastCommandsThatAreHeldBack) {
  ASSERT_TRUE(StartSimulated(kByTurns, "clEnqueueNDRangeKernel size=64 delay=60000"));
  Process neighbour(Actor({"hold", "1"}));
  ASSERT_TRUE(neighbour.Await("holding"));
  EXPECT_TRUE(Solves(Actor({"overtake"})));
  EXPECT_GT(Jobs().at(0).at("idle_seconds"), 0);
}

TEST_F(Turns, AHigherPriorityHasTheDeviceAndAProgramCanOnlyLowerItsOwn) {
  NEEDS_ROOT();
  for (const bool simulated : {true, false}) {
    const std::string config = "[tenant.61002]\nweight = 50\npriority = 'low'";
    ASSERT_TRUE(simulated ? StartSimulated(kByTurns + config, kBriefKernels) : Start(config));
    Command raised = Actor({"saturate"}, kBob);
    raised.environment["CLUTCH_PRIORITY"] = "high";
    if (simulated) raised.arguments.back() = "interleave";
    Process low(raised);
    ASSERT_TRUE(low.Await("ing"));
    raised.uid = kAlice;
    Process normal(raised);
    ASSERT_TRUE(normal.Await("ing"));
    EXPECT_EQ(AwaitJob(low, "throttled").at("priority"), "low");
    auto launches = GrowthOf("launches", 1500ms);
    EXPECT_GT(launches["61001"], 4 * launches["61002"]);
    EXPECT_EQ(normal.Finish(), 0);
    EXPECT_EQ(low.Finish(), 0);
  }
  const auto lowered = Busy(kAlice, {"--priority", "Low"});
  EXPECT_EQ(Jobs().back().at("priority"), "low");
}

TEST_F(Turns, AGroupGivesItsMembersDefaults) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[group.adm]\nmemory = '64MiB'\n[group.root]\nmemory = '32MiB'"));
  Command member = Actor({"hold", "1"}, kAlice);
  member.groups = {getgrnam("adm")->gr_gid};
  EXPECT_THAT(RunToEnd(member).output, HasSubstr("device 64 MiB"));
  EXPECT_THAT(RunToEnd(Actor({"hold", "1"})).output, HasSubstr("device 32 MiB"));
  EXPECT_EQ(RunToEnd(Actor({"hold", "100"}, kBob)).status, 0);
}

}  // namespace
}  // namespace clutch::test

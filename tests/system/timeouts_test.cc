// kernel_timeout counts a command's own time, and a client hears why its job has ended.
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

constexpr char kOneSecond[] = "[tenant.default]\nkernel_timeout = '1s'\n";

class Timeouts : public System {
 protected:
  static Command OverGrpc(Command command) {
    command.environment["CLUTCH_TRANSPORT"] = "grpc";
    return command;
  }
};

TEST_F(Timeouts, AClientMayBeSlowToTakeRepliesAndOutput) {
  ASSERT_TRUE(Start(kOneSecond));
  Process reader(OverGrpc(Actor({"neglect", "read"})));
  Process printer(Actor({"neglect", "print"}));
  for (Process* client : {&reader, &printer}) ASSERT_TRUE(client->Await("stopping"));
  std::this_thread::sleep_for(2500ms);
  for (Process* client : {&reader, &printer}) {
    client->Signal(SIGCONT);
    EXPECT_EQ(client->Finish(), 0) << client->errors();
  }
}

TEST_F(Timeouts, SlowCallsOfTheDriverDoNotCount) {
  ASSERT_TRUE(StartSimulated(kOneSecond,
                             "clEnqueueNDRangeKernel stall=1300 delay=200;"
                             "clCreateSampler stall=2000"));
  EXPECT_TRUE(Solves(Actor({"overlap"})));
}

TEST_F(Timeouts, CompilingAtALaunchDoesNotCount) {
  ASSERT_TRUE(Start("[tenant.default]\nkernel_timeout = '200ms'"));
  EXPECT_TRUE(Solves(Actor({"unrolled"})));
}

TEST_F(Timeouts, TimeForWhichClutchThrottlesAJobDoesNotCount) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[tenant.61001]\nweight = 20\n[tenant.61002]\nkernel_timeout = '1s'"));
  Process heavy(Actor({"saturate"}, kAlice));
  ASSERT_TRUE(heavy.Await("saturating"));
  Process light(Actor({"doomed", "spin"}, kBob));
  ASSERT_FALSE(AwaitJob(light, "throttled").is_null());
  std::this_thread::sleep_for(2s);
  EXPECT_TRUE(light.Running()) << light.errors();
  EXPECT_EQ(heavy.Finish(), 0);
  EXPECT_TRUE(light.Await("kernel_timeout of 1s"));
}

TEST_F(Timeouts, AJobThatIsHeldBackOnAGpuStillGetsItsResults) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartSimulated(kOneSecond + std::string("[tenant.61001]\nweight = 10"),
                             "clEnqueueNDRangeKernel delay=10"));
  Process heavy(Actor({"busy"}, kAlice));
  ASSERT_TRUE(heavy.Await("busy"));
  Process light(Actor({"busy"}, kBob));
  EXPECT_FALSE(AwaitJob(light, "throttled").is_null());
  std::this_thread::sleep_for(1500ms);
  EXPECT_EQ(light.Finish(), 0) << light.errors();
  EXPECT_EQ(heavy.Finish(), 0) << heavy.errors();
}

TEST_F(Timeouts, AnEndlessCommandOnAGpuIsEnded) {
  ASSERT_TRUE(StartSimulated(kOneSecond, "clEnqueueNDRangeKernel delay=1000000"));
  EXPECT_THAT(RunToEnd(Actor({"doomed", "add"})).errors, HasSubstr("kernel_timeout of 1s"));
}

TEST_F(Timeouts, AClientThatWasNotListeningStillHearsTheCause) {
  ASSERT_TRUE(StartRemote());
  for (const Command& command :
       {OverGrpc(Actor({"neglect", "read"})), Remotely(Actor({"neglect", "read"}))}) {
    Process client(command);
    ASSERT_TRUE(client.Await("stopping"));
    ASSERT_TRUE(Eventually([&] { return ProcessField(client.pid(), "State").starts_with('T'); }));
    EXPECT_EQ(RunToEnd(Clutch({"kill", IdOf(Jobs().at(0))})).status, 0);
    std::this_thread::sleep_for(1200ms);
    client.Signal(SIGCONT);
    EXPECT_EQ(client.Finish(), 1);
    EXPECT_THAT(client.errors(), HasSubstr("killed by"));
    EXPECT_THAT(client.output(), testing::ContainsRegex("notified .* killed by"));
  }
}

}  // namespace
}  // namespace clutch::test

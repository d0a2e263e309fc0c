// The ICD as a guest in a process, over each carrier.
#include <list>

#include "tests/support/link.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

constexpr const char* kCarriers[] = {"rings", "grpc", "tls"};

class Guests : public System {
 protected:
  Command Over(const std::string& carrier, Command command) const {
    if (carrier == "tls") return Remotely(std::move(command));
    command.environment["CLUTCH_TRANSPORT"] = carrier;
    return command;
  }
};

class Guest : public Guests, public testing::WithParamInterface<const char*> {
 protected:
  Command Program(const Strings& arguments) const { return Over(GetParam(), Actor(arguments)); }
};

TEST_P(Guest, ForkedChildrenHaveJobsOfTheirOwn) {
  ASSERT_TRUE(StartRemote());
  EXPECT_TRUE(Solves(Program({"forks"})));
}

TEST_P(Guest, ListingLeavesNoDescriptorThreadOrChild) {
  ASSERT_TRUE(StartRemote());
  EXPECT_TRUE(Solves(Program({"close-all"})));
}

TEST_P(Guest, ASlowDaemonIsWaitedForAndSignalsArriveMeanwhile) {
  ASSERT_TRUE(StartRemote());
  const Command command = Program({"interruptible"});
  daemon->Signal(SIGSTOP);
  Process program(command);
  const auto hears = [&](int signals) {
    program.Signal(SIGUSR1);
    return Eventually([&] { return std::ranges::count(program.output(), '!') == signals; }, 5s);
  };
  ASSERT_TRUE(program.Await("listing"));
  std::this_thread::sleep_for(2200ms);
  EXPECT_TRUE(hears(1));
  daemon->Signal(SIGCONT);
  ASSERT_TRUE(program.Await("listed")) << program.errors();
  daemon->Signal(SIGSTOP);
  program.Signal(SIGUSR2);
  std::this_thread::sleep_for(200ms);
  EXPECT_TRUE(hears(2));
  daemon->Signal(SIGCONT);
  EXPECT_TRUE(program.Await("solved")) << program.errors();
}

TEST_P(Guest, HoweverAProgramEndsItsQuotaIsFreeAtOnce) {
  ASSERT_TRUE(StartRemote("[daemon]\ngrace_period = '1h'\n[tenant.default]\njobs = 1"));
  const auto is_free = [this] {
    return Eventually([this] { return Jobs().empty(); }, 5s) &&
           Solves(Program({"solve", "1", "64"}));
  };
  Process killed(Program({"doomed", "spin"}));
  ASSERT_TRUE(killed.Await("launched"));
  killed.Signal(SIGKILL);
  EXPECT_TRUE(is_free());
  Process vanished(Program({"vanish"}));
  ASSERT_TRUE(Eventually([&] { return !vanished.Running(); }));
  EXPECT_TRUE(is_free());
  for (const Json& job : Json(Query({"ps", "--all"})["jobs"]))
    EXPECT_EQ(job["end_reason"], "its program exited");
}

TEST_P(Guest, AfterAKillOrARestartANewContextStartsANewJob) {
  ASSERT_TRUE(StartRemote());
  Process program(Program({"recover"}));
  ASSERT_TRUE(program.Await("context 1"));
  ASSERT_EQ(RunToEnd(Clutch({"kill", IdOf(Jobs().at(0))})).status, 0);
  program.Signal(SIGUSR1);
  ASSERT_TRUE(program.Await("context 2")) << program.output() << program.errors();
  ASSERT_TRUE(StartRemote());
  program.Signal(SIGUSR1);
  EXPECT_TRUE(program.Await("context 3")) << program.output() << program.errors();
  EXPECT_EQ(program.Finish(), 0);
}

TEST_P(Guest, ADaemonThatWasDownIsTriedAgain) {
  ASSERT_TRUE(StartRemote());
  const Command command = Program({"list-again"});
  daemon.reset();
  Process program(command);
  ASSERT_TRUE(program.Await("platforms 0"));
  ASSERT_TRUE(StartRemote());
  EXPECT_EQ(program.Finish(), 0) << program.errors();
  EXPECT_THAT(program.output(), HasSubstr("platforms 1"));
}

TEST_P(Guest, BuffersMayBeLargerThanTheLimitOnFileSize) {
  ASSERT_TRUE(StartRemote());
  for (const char* kib : {"10000", "36"})
    EXPECT_TRUE(Solves(Program({"limit-file-size", kib}))) << kib;
  EXPECT_THAT(RunToEnd(Program({"limit-file-size", "1"})).errors, HasSubstr("ulimit -f"));
}

TEST_P(Guest, APlugInsFinaliserCanUseOpenCl) {
  ASSERT_TRUE(StartRemote());
  EXPECT_TRUE(Solves(Program({"plug-in", Prefix() / "plug_in.so"})));
}

INSTANTIATE_TEST_SUITE_P(Carriers, Guest, testing::ValuesIn(kCarriers),
                         [](const auto& info) { return info.param; });

TEST_F(Guests, APrivateDaemonWorksUnderItsProgramsLimitOnFileSize) {
  Command command = Actor({"limit-file-size"});
  command.arguments.insert(command.arguments.begin(), {"prlimit", "--fsize=3000000"});
  command.environment = {{"CLUTCH_SERVERS", ""}, {"XDG_CACHE_HOME", folder.path()}};
  EXPECT_TRUE(Solves(command));
}

TEST_F(Guests, OnAnOlderKernelManyWrappedArraysAddFewAreas) {
  ASSERT_TRUE(Start());
  const Outcome outcome = RunToEnd(Actor({"old-kernel"}));
  ASSERT_THAT(outcome.output, HasSubstr("solved")) << outcome.errors;
  EXPECT_LT(NumberAfter(outcome.output, "areas"), 1500);
}

TEST_F(Guests, StoppedProgramsKeepTheirJobs) {
  ASSERT_TRUE(StartRemote("[daemon]\ngrace_period = '100ms'"));
  std::list<Process> programs;
  for (const char* carrier : kCarriers) {
    ASSERT_TRUE(programs.emplace_back(Over(carrier, Actor({"neglect", "read"}))).Await("stopping"));
  }
  // Longer than either side waits for the answer to a keepalive.
  std::this_thread::sleep_for(14s);
  for (Process& program : programs) {
    program.Signal(SIGCONT);
    EXPECT_EQ(program.Finish(), 0) << program.errors();
  }
}

TEST_F(Guests, ThreeHundredProgramsOfThreeUsersStartAtOnce) {
  NEEDS_ROOT();
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "a sanitizer's workers would not fit";
  ASSERT_TRUE(StartRemote());
  std::vector<Command> commands;
  for (const uid_t user : {kAlice, kBob, kBob + 1}) {
    const Command solve = Actor({"solve", "1", "64"}, user);
    const Command remote = Remotely(solve, std::to_string(user));
    ASSERT_EQ(chown(remote.environment.at("CLUTCH_CREDENTIALS").c_str(), user, user), 0);
    // Fills the tenant's build cache.
    ASSERT_TRUE(Solves(solve));
    commands.insert(commands.end(), {solve, Over("grpc", solve), remote});
  }
  std::list<Process> programs;
  for (size_t i = 0; i < 300; ++i) programs.emplace_back(commands[i % 3 * 3 + i / 3 % 3]);
  for (Process& program : programs) EXPECT_EQ(program.Finish(), 0) << program.errors();
}

}  // namespace
}  // namespace clutch::test

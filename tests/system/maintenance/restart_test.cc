#include "tests/system/maintenance/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

using Restart = Maintenance;

TEST_F(Restart, JobsOnEveryCarrierGoOnThroughALongKernelWithTheirAccounts) {
  ASSERT_TRUE(StartOn(*this, "[tenant.default]\nmemory = '40MiB'"));
  ASSERT_TRUE(Solves(Solve()));
  const Command notebook = Actor({"notebook", "12"});
  Program programs[] = {Program(notebook), Program(OverGrpc(notebook)),
                        Program(Remotely(notebook))};
  Process endless(Actor({"doomed", "spin"}));
  ASSERT_FALSE(AwaitJob(endless, "running").is_null());
  const Json before = Query({"ps", "--all"})["jobs"];
  // The second is made by a daemon that inherited its workers.
  for (int restarts = 0; restarts < 2; ++restarts) ASSERT_TRUE(Does({"restart"}, "has restarted"));

  const Json after = Query({"ps", "--all"})["jobs"];
  ASSERT_EQ(after.size(), 5);
  for (size_t i = 0; i < after.size(); ++i) {
    for (const char* same :
         {"id", "tenant", "worker_pid", "memory_bytes", "launches", "end_reason"})
      EXPECT_EQ(after[i].at(same), before[i].at(same)) << same;
    EXPECT_GE(after[i].at("device_seconds"), before[i].at("device_seconds"));
    EXPECT_LE(after[i].at("device_seconds"), after[i].at("age_seconds"));
  }
  EXPECT_EQ(after[4].at("state"), "running");
  for (Program& program : programs) EXPECT_TRUE(program.IsWhole());
  EXPECT_THAT(RunToEnd(Actor({"hold", "20"})).errors, HasSubstr("quota"));
  EXPECT_EQ(Query({"ps", "--all"})["jobs"].back().at("id"), 6);

  daemon->Signal(SIGKILL);
  EXPECT_TRUE(endless.Await("all failed"));
}

TEST_F(Restart, NewProgramsWaitRatherThanFail) {
  ASSERT_TRUE(StartOn(*this));
  const Command programs[] = {Solve(), OverGrpc(Solve()), Remotely(Solve())};
  Program resident(Actor({"notebook", "1"}));
  std::atomic<int> restarts = 0;
  const std::jthread restarter([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++restarts) EXPECT_TRUE(Does({"restart"}));
  });
  for (size_t i = 0; restarts < 6; ++i) ASSERT_TRUE(Solves(programs[i % std::size(programs)]));
}

TEST_F(Restart, TheQueueAndItsReservationsAreKept) {
  ASSERT_TRUE(StartOn(*this, "[tenant.default]\njobs = 1"));
  Command waiting = Clutch({"run", "--wait", "--", Prefix() / "bin/actor", "notebook", "1"});
  Program first(waiting);
  Process second(waiting);
  ASSERT_TRUE(second.Await("number 1 in the queue"));
  ASSERT_TRUE(Does({"restart"}));
  EXPECT_EQ(Jobs().size(), 2);
  EXPECT_TRUE(first.IsWhole());
  EXPECT_THAT(second.output(), Not(HasSubstr("used")));
  EXPECT_EQ(first.Finish(), 0);
  EXPECT_TRUE(second.Await("used 1")) << second.errors();
}

TEST_F(Restart, TheOldDaemonStaysAndSaysWhyIfTheNewOneCannotStart) {
  const fs::path installed = folder.path() / "clutchd";
  const auto install = [&](const fs::path& program) {
    fs::remove(installed);
    fs::create_symlink(program, installed);
  };
  install(Prefix() / "bin/clutchd");
  Configure("");
  Command start = DaemonCommand();
  start.arguments.front() = installed;
  daemon = std::make_unique<Process>(start);
  ASSERT_TRUE(daemon->Await("ready on"));
  Program program(Actor({"nomad"}));

  Configure("[daemon]\nmax_jbos = 3");
  EXPECT_TRUE(Refuses({"restart"}, "max_jbos"));
  Configure("[daemon]\nsocket_group = 'no-such-group'");
  EXPECT_TRUE(Refuses({"restart"}, "there is no group"));
  Configure("[tenant.default]\njobs = 1");
  install("/bin/true");
  EXPECT_TRUE(Refuses({"restart"}, "did not answer as a daemon"));
  install("/nowhere");
  EXPECT_TRUE(Refuses({"restart"}, "cannot run"));
  EXPECT_TRUE(Solves(Solve()));

  install(Prefix() / "bin/clutchd");
  EXPECT_TRUE(Does({"restart"}));
  EXPECT_THAT(RunToEnd(Solve()).errors, HasSubstr("quota of 1 jobs"));
  EXPECT_TRUE(program.IsWhole());
}

}  // namespace
}  // namespace clutch::test

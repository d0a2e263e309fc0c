#include <format>

#include "tests/system/maintenance/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

using Pause = Maintenance;

TEST_F(Pause, FreesTheWorkerAndOutlastsARestartAndAStopOfTheDaemon) {
  // On PoCL, a local job's buffers are the program's own pages.
  ASSERT_TRUE(StartRemote("[daemon]\ngrace_period = '1s'"));
  const Command nomad = Actor({"nomad"});
  Program programs[] = {Program(nomad), Program(OverGrpc(nomad)), Program(Remotely(nomad))};
  const Json before = Jobs();
  ASSERT_TRUE(Does({"pause", "1", "2", "3"}, "Job 3 is paused."));
  for (const Json& job : before) EXPECT_NE(kill(job.at("worker_pid").get<pid_t>(), 0), 0);
  for (Program& program : programs) program.Ask();
  EXPECT_EQ(fs::status(state / "paused").permissions(), fs::perms::owner_all);

  ASSERT_TRUE(Does({"restart"}));
  // The second time, one of them has not come back in between.
  for (const int signal : {SIGSTOP, SIGCONT}) {
    daemon->Signal(SIGTERM);
    ASSERT_EQ(daemon->Finish(), 0);
    programs[0].Signal(signal);
    if (signal == SIGSTOP) std::this_thread::sleep_for(std::chrono::milliseconds(1200));
    ASSERT_TRUE(StartRemote("[daemon]\ngrace_period = '1s'"));
  }
  const Json after = Jobs();
  ASSERT_EQ(after.size(), 3);
  for (size_t i = 0; i < after.size(); ++i) {
    EXPECT_EQ(after[i].at("state"), "paused");
    for (const char* same : {"id", "tenant", "memory_bytes", "launches", "device_seconds"})
      EXPECT_EQ(after[i].at(same), before[i].at(same)) << same;
    EXPECT_THAT(programs[i].output(), Not(HasSubstr("used 2")));
  }
  ASSERT_TRUE(Does({"resume", "1", "2", "3"}));
  for (Program& program : programs) EXPECT_TRUE(program.Answers() && program.IsWhole());
  EXPECT_EQ(SavedJobs(), 0);
  EXPECT_EQ(Query({"inspect", "1"})["detail"]["kernels"].size(), 2);
}

TEST_F(Pause, AProgramWithFewDescriptorsComesBackToItsUsersOwnDaemon) {
  NEEDS_ROOT();
  launch.uid = kAlice;
  ASSERT_TRUE(Start());
  Command limited = Actor({"wrapper", "80"}, kAlice);
  limited.arguments.insert(limited.arguments.begin(), {"prlimit", "--nofile=40:"});
  Process program(limited);
  ASSERT_TRUE(program.Await("wrapped")) << program.errors();
  ASSERT_TRUE(Does({"restart"}) && Does({"pause", "1"}));
  daemon->Signal(SIGTERM);
  ASSERT_EQ(daemon->Finish(), 0);
  ASSERT_TRUE(Start());
  ASSERT_TRUE(Does({"resume", "1"}));
  EXPECT_EQ(program.Finish(), 0) << program.output();
}

TEST_F(Pause, RepliesThatTheProgramHasNotTakenAreSavedToo) {
  ASSERT_TRUE(Start());
  Process chatter(Actor({"chatter"}));
  ASSERT_TRUE(Eventually([&] {
    const Json jobs = Jobs();
    return !jobs.empty() && jobs[0].at("launches") == 2;
  }));
  ASSERT_TRUE(Does({"pause", "1"}) && Does({"resume", "1"}));
  ASSERT_TRUE(Eventually([&] {
    chatter.Signal(SIGCONT);
    return !chatter.Running();
  }));
  std::string expected;
  for (int i = 0; i < 50'000; ++i) expected += std::format("{:099}\n", i);
  EXPECT_TRUE(chatter.output() == expected) << chatter.output().size() << chatter.errors();
}

TEST_F(Pause, AJobKeepsItsQuotaAndLeavesNothingWhenItEnds) {
  ASSERT_TRUE(StartOn(*this, "[tenant.default]\nmemory = '30MiB'"));
  Program killed(Actor({"notebook", "10"}));
  Program leaving(OverGrpc(Actor({"notebook", "10"})));
  ASSERT_TRUE(Does({"pause", "1", "2"}));
  EXPECT_EQ(Query({"devices"})["devices"][0].at("memory_used_bytes"), 0);
  EXPECT_THAT(RunToEnd(Actor({"hold", "15"})).errors, HasSubstr("quota"));
  killed.Ask();
  ASSERT_TRUE(Does({"kill", "1"}));
  EXPECT_TRUE(killed.Await("killed by"));
  leaving.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return SavedJobs() == 0; }));
}

TEST_F(Pause, DamagedStateIsNoticedAndAKilledDaemonGivesErrors) {
  ASSERT_TRUE(StartOn(*this));
  Program program(Actor({"notebook", "6"}));
  ASSERT_TRUE(Does({"pause", "1"}));
  const fs::path saved = fs::directory_iterator(state / "paused")->path();
  for (const char* name : {"0", "1", "2"}) {
    const std::string whole = *ReadFile(saved / name);
    std::string flipped = whole;
    flipped[whole.size() / 2] ^= 1;
    for (const auto& [damaged, why] :
         {std::pair(flipped, "damaged"),
          {whole.substr(0, 9), name[0] == '0' ? "damaged" : "cut short"}}) {
      ASSERT_TRUE(WriteFileAtomically(saved / name, damaged, 0600).ok());
      EXPECT_TRUE(Refuses({"resume", "1"}, why)) << name;
    }
    ASSERT_TRUE(WriteFileAtomically(saved / name, whole, 0600).ok());
  }
  ASSERT_TRUE(Does({"resume", "1"}));
  EXPECT_TRUE(program.IsWhole());

  ASSERT_TRUE(Does({"pause", "1"}));
  program.Ask();
  daemon->Signal(SIGKILL);
  EXPECT_TRUE(program.Await("the daemon stopped"));
  ASSERT_TRUE(StartOn(*this));
  EXPECT_EQ(SavedJobs(), 0);
}

TEST_F(Pause, AFullDiskOrAnInterruptedCommandLeavesTheJobRunning) {
  NEEDS_ROOT();
  launch.arguments = {"unshare",
                      "--mount",
                      "sh",
                      "-ec",
                      R"(mkdir -p "$0"; mount -t tmpfs -o size=8m none "$0"; exec "$@")",
                      state / "paused"};
  ASSERT_TRUE(
      StartOn(*this, "", "64MiB", "clEnqueueNDRangeKernel size=1024 skip=1 times=1 delay=4000"));
  Program program(Actor({"notebook", "10"}));
  EXPECT_TRUE(Refuses({"pause", "1"}, "saving it takes 10"));
  EXPECT_TRUE(Refuses({"move", "1", "--device", "2"}, "state folder has"));

  program.Ask();
  ASSERT_FALSE(AwaitJob(program, "running").is_null());
  Process pausing(Clutch({"pause", "1"}));
  EXPECT_TRUE(pausing.Await("job 1: waiting for its commands to end"));
  EXPECT_TRUE(Refuses({"move", "1", "--device", "2"}, "it is pausing already"));
  pausing.Signal(SIGKILL);
  EXPECT_TRUE(program.Answers() && program.IsWhole());
}

TEST_F(Pause, WhatCannotBeSavedIsRefusedWithTheReasonAndGoesOn) {
  ASSERT_TRUE(Start());
  Process counter(Actor({"counter"}));
  ASSERT_TRUE(counter.Await("counting"));
  Process svm(Actor({"hold_svm", "1"}));
  ASSERT_TRUE(svm.Await("holding"));
  for (const auto& [id, why] :
       {std::pair("1", "program-scope variables"), {"2", "shared virtual memory"}}) {
    EXPECT_TRUE(Refuses({"pause", id}, why));
    EXPECT_TRUE(Does({"inspect", id}, why));
  }
  EXPECT_EQ(counter.Finish(), 0) << counter.output();
  EXPECT_EQ(SavedJobs(), 0);
}

TEST_F(Pause, UsersManageOnlyTheirOwnJobs) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartOn(*this, "[tenant.61001]\ndevices = [1]"));
  Program program(Actor({"notebook", "1"}, kAlice));
  for (const Strings& command :
       {Strings{"pause", "1"}, {"resume", "1"}, {"move", "1", "--device", "2"}})
    EXPECT_TRUE(Says(Clutch(command, kBob), 4, "no job 1 of yours"));
  for (const char* command : {"restart", "drain"})
    EXPECT_TRUE(Says(Clutch({command}, kAlice), 5, "only root"));
  EXPECT_TRUE(Says(Clutch({"move", "1", "--device", "2"}, kAlice), 5, "may not use device 2"));
  for (const char* command : {"pause", "resume"})
    EXPECT_TRUE(Says(Clutch({command, "1"}, kAlice), 0, "Job 1"));
  EXPECT_TRUE(program.IsWhole());
}

}  // namespace
}  // namespace clutch::test

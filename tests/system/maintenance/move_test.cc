#include "tests/system/maintenance/fixture.h"

namespace clutch::test {
namespace {

class Move : public Maintenance {
 protected:
  static std::string AddressAt(int port) { return absl::StrCat("127.0.0.1:", port); }

  // The program gets this daemon and then the other, under another name there.
  Command WithBoth(const Command& command, int via_port) const {
    Command both = Remotely(command);
    const Command second = other.Remotely(command, "guest", via_port);
    for (const char* name : {"CLUTCH_SERVERS", "CLUTCH_CREDENTIALS"})
      both.environment[name] += "," + second.environment.at(name);
    return both;
  }

  Site other;
};

TEST_F(Move, AllThatAProgramCanObserveSurvivesOnAnotherDeviceAndDaemon) {
  ASSERT_TRUE(StartOn(*this) && StartOn(other, "", "128MiB"));
  Program local(Actor({"nomad"}));
  Program remote(WithBoth(Actor({"nomad"}), other.port));
  for (const auto& [id, program] : {std::pair("1", &local), {"2", &remote}}) {
    ASSERT_TRUE(Does({"move", id, "--device", "2"}, "has moved to device 2"));
    EXPECT_TRUE(program->IsWhole());
  }
  EXPECT_EQ(Query({"devices"})["devices"][0].at("jobs"), 0);
  EXPECT_TRUE(
      Refuses({"move", "1", "--to", AddressAt(other.port)}, "shares memory with its program"));
  EXPECT_TRUE(Says(Clutch({"move", "1", "--device", "3"}), 4, "there is no device 3"));

  ASSERT_TRUE(Does({"move", "2", "--to", AddressAt(other.port)}, "where it is job 1"));
  EXPECT_EQ(other.Jobs().at(0).at("tenant"), "guest");
  EXPECT_TRUE(Eventually([&] { return Jobs().size() == 1; }));
  EXPECT_TRUE(remote.IsWhole());
  // What counts is what the program was told, which is less than it has there.
  EXPECT_TRUE(Says(other.Clutch({"move", "1", "--to", AddressAt(port)}), 0, "where it is job 3"));
  EXPECT_TRUE(remote.IsWhole());
}

TEST_F(Move, OneThatFailsAtAnyStepLeavesTheJobWhereItWas) {
  ASSERT_TRUE(StartOn(*this) && StartOn(other, "", "32MiB"));
  Link link(other.port);
  Program program(WithBoth(Actor({"notebook", "20"}), link.port()));
  const Json worker = Jobs().at(0).at("worker_pid");
  const auto fails = [&](const std::string& why) {
    EXPECT_TRUE(Refuses({"move", "1", "--to", AddressAt(link.port())}, why));
    EXPECT_TRUE(program.IsWhole()) << why;
    EXPECT_EQ(Jobs().at(0).at("worker_pid"), worker);
  };
  fails("CL_DEVICE_GLOBAL_MEM_SIZE is 33554432 there, and the program was told 67108864");
  EXPECT_TRUE(Refuses({"move", "1", "--to", "127.0.0.1:1"}, "not among its program's servers"));
  other.daemon.reset();
  fails(AddressAt(link.port()));
  ASSERT_TRUE(StartOn(other, "", "64MiB", "clEnqueueWriteBuffer skip=2 fail=-5"));
  link.cut_after_bytes = 4 << 20;
  fails(AddressAt(link.port()));
  EXPECT_GT(link.cuts, 0);
  link.cut_after_bytes = 0;
  fails("moving memory failed with error -5");
  EXPECT_TRUE(Eventually(
      [&] { return other.Jobs().empty() && CountEntries(other.state / "paused") == 0; }));

  Command hog = Actor({"hold_svm", "50"});
  hog.environment["CLUTCH_DEVICES"] = "2";
  Process holder(hog);
  ASSERT_TRUE(holder.Await("holding"));
  EXPECT_TRUE(Refuses({"move", "1", "--device", "2"}, "device 2 has no room"));
  EXPECT_TRUE(program.IsWhole());
  EXPECT_EQ(SavedJobs(), 0);
}

TEST_F(Move, AProgramCanStillUseAllItsDevicesTogether) {
  ASSERT_TRUE(StartOn(*this));
  Process program(Actor({"spread"}));
  ASSERT_TRUE(program.Await("spreading"));
  ASSERT_TRUE(Does({"move", "1", "--device", "2"}, "has moved"));
  EXPECT_EQ(program.Finish(), 0) << program.output();
}

TEST_F(Move, MemoryThatIsOnTheHostMovesToo) {
  ASSERT_TRUE(StartOn(*this, "[daemon]\nswap_turn = '0s'"));
  Program idle(Actor({"notebook", "36"}));
  Program busy(Actor({"notebook", "36"}));
  EXPECT_GT(Jobs().at(0).at("swapped_bytes"), 0);
  ASSERT_TRUE(Does({"move", "1", "--device", "2"}));
  // This one makes room there.
  ASSERT_TRUE(Does({"move", "2", "--device", "2"}));
  EXPECT_TRUE(idle.IsWhole() && busy.IsWhole());
}

TEST_F(Move, ADrainMovesWhatItCanListsTheRestAndIsUndone) {
  ASSERT_TRUE(StartOn(*this) && StartOn(other));
  Program local(Actor({"notebook", "2"}));
  Command waiting = WithBoth(Actor({"notebook", "2"}), other.port);
  // The other has no room for it yet, but remains one of its servers.
  waiting.arguments.insert(waiting.arguments.begin() + 2,
                           {"--wait", "--device", "1", "--memory", "2MiB"});
  ASSERT_TRUE(Says(other.Clutch({"drain", "--device", "1"}), 0, "Device 1 is drained."));
  Program remote(waiting);
  Process pinned(Actor({"hold_svm", "1"}));
  ASSERT_TRUE(pinned.Await("holding"));
  const auto states = [&] {
    const Json devices = Query({"devices"})["devices"];
    return Strings{devices[0].at("state"), devices[1].at("state")};
  };
  EXPECT_TRUE(
      Refuses({"drain", "--device", "1"}, "cannot move job 4: it has shared virtual memory"));
  ASSERT_TRUE(Does({"restart"}));
  EXPECT_EQ(states(), (Strings{"draining", "ready"}));
  EXPECT_TRUE(Refuses({"move", "1", "--device", "1"}, "device 1 is drained"));
  EXPECT_EQ(pinned.Finish(), 0);
  EXPECT_TRUE(Solves(Solve()));
  EXPECT_EQ(Query({"ps", "--all"})["jobs"].back().at("devices"), Json::array({2}));
  EXPECT_EQ(states(), (Strings{"drained", "ready"}));

  EXPECT_TRUE(Refuses({"drain"}, "Job 3 has moved to " + AddressAt(other.port)));
  EXPECT_THAT(RunToEnd(Solve()).errors, HasSubstr("the daemon is drained"));
  ASSERT_TRUE(Does({"pause", "1"}));
  EXPECT_TRUE(Does({"drain"}, "The daemon is drained."));
  EXPECT_TRUE(Refuses({"resume", "1"}, "drained"));
  ASSERT_TRUE(Does({"drain", "--undo"}));
  EXPECT_TRUE(Does({"resume", "1"}));
  EXPECT_EQ(states(), (Strings{"ready", "ready"}));
  EXPECT_TRUE(local.IsWhole() && remote.IsWhole());
}

}  // namespace
}  // namespace clutch::test

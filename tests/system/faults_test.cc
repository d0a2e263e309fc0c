#include <sys/mount.h>

#include <random>

#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

// Each fault happens beside a busy job, which must see right answers and no stall.
class Faults : public System, public testing::WithParamInterface<const char*> {
 protected:
  void Begin(const std::string& config = "") {
    ASSERT_TRUE(Start(config));
    neighbour_ = std::make_unique<Process>(Actor({"busy"}));
    ASSERT_TRUE(neighbour_->Await("busy"));
  }

  void TearDown() override {
    if (neighbour_) {
      EXPECT_EQ(neighbour_->Finish(), 0) << neighbour_->errors();
      EXPECT_LT(NumberAfter(neighbour_->output(), "longest"), 100);
    }
    System::TearDown();
  }

  Command Victim(const Strings& arguments) const {
    Command command = Actor(arguments);
    command.environment["CLUTCH_TRANSPORT"] = GetParam();
    return command;
  }

  // Its blocked read, event, callback and finish all failed, and one line named the cause.
  static void ExpectTold(Process& victim, const std::string& cause) {
    EXPECT_EQ(victim.Finish(), 0) << victim.output();
    EXPECT_THAT(victim.errors(), HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(victim.errors(), '\n'), 1);
  }

 private:
  std::unique_ptr<Process> neighbour_;
};

TEST_P(Faults, AKernelWritesOutOfBounds) {
  Begin();
  Process victim(Victim({"doomed", "stray"}));
  ExpectTold(victim, "its worker");
}

TEST_P(Faults, AnEndlessKernelIsKilled) {
  Begin();
  Process victim(Victim({"doomed", "spin"}));
  EXPECT_EQ(RunToEnd(Clutch({"kill", IdOf(AwaitJob(victim, "running"))})).status, 0);
  EXPECT_TRUE(Eventually([&] { return !victim.Running(); }, 1s));
  ExpectTold(victim, "killed by");
}

TEST_P(Faults, AnEndlessKernelTimesOut) {
  Begin("[tenant.default]\nkernel_timeout = '3s'");
  Process victim(Victim({"doomed", "spin"}));
  ASSERT_TRUE(victim.Await("launched"));
  EXPECT_TRUE(Eventually([&] { return !victim.Running(); }, 4s));
  ExpectTold(victim, "kernel_timeout of 3s");
}

TEST_P(Faults, AWorkerIsKilled) {
  Begin();
  Process victim(Victim({"doomed", "spin"}));
  kill(AwaitJob(victim, "running").at("worker_pid"), SIGKILL);
  ExpectTold(victim, "SIGKILL");
}

TEST_P(Faults, ClientsAreKilledAndStoppedAtAnyPoint) {
  Begin();
  std::mt19937 random(1);
  std::vector<std::unique_ptr<Process>> stopped;
  for (int i = 0; i < 12; ++i) {
    auto victim = std::make_unique<Process>(Victim({"solve", "1000000", "262144"}));
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 300));
    victim->Signal(SIGSTOP);
    if (i % 3 == 0) stopped.push_back(std::move(victim));
  }
  EXPECT_TRUE(Solves(Solve()));
  stopped.clear();
  EXPECT_TRUE(Eventually([&] { return Jobs().size() == 1; }));
}

TEST_P(Faults, TheDiskIsFull) {
  NEEDS_ROOT();
  std::filesystem::create_directory(state);
  ASSERT_EQ(unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount("none", state.c_str(), "tmpfs", 0, "size=100m"), 0);
  Begin();
  EXPECT_FALSE(std::ofstream(state / "filler") << std::string(101 << 20, 'x') << std::flush);
  EXPECT_TRUE(Solves(Victim({"solve", "3", "7"})));
  const Outcome grant =
      RunToEnd(Clutch({"grant", "laptop", "--out", folder.path() / "laptop.pem"}));
  EXPECT_THAT(grant.errors, HasSubstr("No space left"));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "laptop.pem"));
  umount2(state.c_str(), MNT_DETACH);
}

TEST_P(Faults, AKilledDaemonLeavesNothingInTheWay) {
  ASSERT_TRUE(Start());
  Process victim(Victim({"doomed", "spin"}));
  const int worker = AwaitJob(victim, "running").at("worker_pid");
  daemon->Signal(SIGKILL);
  ExpectTold(victim, "daemon");
  EXPECT_TRUE(Eventually([&] { return ResidentKib(worker) == 0; }));
  EXPECT_THAT(RunToEnd(Actor({"platforms"})).output, HasSubstr("platforms 0"));
  ASSERT_TRUE(Start());
  EXPECT_TRUE(Solves(Solve()));
}

TEST_P(Faults, SigtermDrainsForTheStatedTime) {
  ASSERT_TRUE(Start("[daemon]\ndrain_time = '3s'"));
  Process patient(Victim({"busy"}));
  Process endless(Victim({"doomed", "spin"}));
  ASSERT_TRUE(patient.Await("busy") && endless.Await("launched"));
  daemon->Signal(SIGTERM);
  ASSERT_TRUE(daemon->Await("3s to finish"));
  EXPECT_THAT(RunToEnd(Solve()).errors, HasSubstr("shutting down"));
  EXPECT_EQ(patient.Finish(), 0);
  ExpectTold(endless, "the daemon shut down");
  EXPECT_EQ(daemon->Finish(), 0);
  EXPECT_FALSE(std::filesystem::exists(socket));
}

INSTANTIATE_TEST_SUITE_P(Carriers, Faults, testing::Values("rings", "grpc"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace clutch::test

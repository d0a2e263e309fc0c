// More memory than a device has. daemon/policy has simulations of the policy.
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

class Swap : public System {
 protected:
  bool StartSmall(const std::string& settings = "", const std::string& faults = "",
                  const std::string& like = "nvidia") {
    return Start(absl::StrCat("[daemon]\n", settings,
                              "\n[worker.environment]\nSIM_GPU_MEMORY = '64MiB'\nSIM_GPU_LIKE = '",
                              like, "'\nSIM_GPU_FAULTS = '", faults, "'"),
                 {"--driver", Prefix() / "libsim_gpu.so"});
  }

  std::unique_ptr<Process> Notebook(const Command& command) const {
    auto process = std::make_unique<Process>(command);
    EXPECT_TRUE(process->Await("used 1")) << process->output() << process->errors();
    return process;
  }
  std::unique_ptr<Process> Notebook(int mebibytes) const {
    return Notebook(Actor({"notebook", absl::StrCat(mebibytes)}));
  }

  static testing::AssertionResult Wakes(Process& notebook, int use) {
    notebook.Signal(SIGUSR1);
    if (notebook.Await(absl::StrCat("used ", use))) return testing::AssertionSuccess();
    return testing::AssertionFailure() << notebook.output() << notebook.errors();
  }

  std::vector<int> SwappedMib() const {
    std::vector<int> swapped;
    for (const Json& job : Jobs()) swapped.push_back(job.at("swapped_bytes").get<int>() >> 20);
    return swapped;
  }
};

TEST_F(Swap, TheJobThatHasBeenIdleForLongestMakesWayAndComesBackWhole) {
  for (const char* like : {"nvidia", "rocm"}) {
    ASSERT_TRUE(StartSmall("swap_turn = '0s'", "", like));
    Command streamed = Actor({"notebook", "25"});
    streamed.environment["CLUTCH_TRANSPORT"] = "grpc";
    std::unique_ptr<Process> notebooks[3] = {Notebook(25), Notebook(streamed)};
    // Giving something back is no use of the device.
    notebooks[0]->Signal(SIGUSR2);
    ASSERT_TRUE(notebooks[0]->Await("tidied"));
    notebooks[2] = Notebook(25);
    EXPECT_THAT(SwappedMib(), testing::ElementsAre(testing::Ge(13), 0, 0));
    EXPECT_TRUE(Wakes(*notebooks[0], 2));
    EXPECT_THAT(SwappedMib(), testing::ElementsAre(0, testing::Ge(13), 0));
    // It takes all that the others have, down to their smallest objects.
    Process hog(Actor({"hog", "1024"}));
    ASSERT_TRUE(hog.Await("refused"));
    EXPECT_GE(NumberAfter(hog.output(), "after"), 60);
    EXPECT_EQ(Query({"devices"})["devices"][0].at("memory_used_bytes").get<int>() >> 26, 0);
    // Nor does a job's death midway harm anyone.
    notebooks[0]->Signal(SIGUSR1);
    hog.Signal(SIGKILL);
    EXPECT_TRUE(notebooks[0]->Await("used 3"));
    for (const int i : {1, 2}) EXPECT_TRUE(Wakes(*notebooks[i], 2));
  }
}

TEST_F(Swap, BusyJobsThatDoNotFitTogetherTakeLongTurns) {
  ASSERT_TRUE(StartSmall("swap_turn = '500ms'"));
  const Command restless = Actor({"notebook", "40", "restless"});
  const std::unique_ptr<Process> jobs[] = {Notebook(restless), Notebook(restless)};
  EXPECT_FALSE(AwaitJob(*jobs[0], "swapping").is_null());
  for (const auto& job : jobs) {
    const auto uses = std::ranges::count(job->output(), '\n');
    EXPECT_TRUE(job->Await(absl::StrCat("used ", uses + 3)));
  }
  for (const Json& job : Jobs()) EXPECT_GT(job.at("waited_seconds"), 0);
  for (const auto& job : jobs) EXPECT_EQ(job->Finish(), 0);
}

TEST_F(Swap, PastItsLimitAnAllocationFailsAndSaysWhy) {
  ASSERT_TRUE(StartSmall("swap = '20MiB'"));
  const auto first = Notebook(40);
  const Outcome refused = RunToEnd(Actor({"notebook", "40"}));
  EXPECT_THAT(refused.output, HasSubstr("error -"));
  EXPECT_THAT(refused.errors, HasSubstr("the daemon's swap setting leaves 20 MiB"));
  EXPECT_LE(SwappedMib().at(0), 20);
  EXPECT_TRUE(Wakes(*first, 2));
}

TEST_F(Swap, SharedVirtualMemoryStaysAndLeavesRoomForWhatMustReturn) {
  ASSERT_TRUE(StartSmall());
  const auto notebook = Notebook(20);
  Process svm(Actor({"hold_svm", "40"}));
  ASSERT_TRUE(svm.Await("holding"));
  EXPECT_THAT(RunToEnd(Actor({"hold_svm", "10"})).errors, HasSubstr("cannot make way"));
  EXPECT_THAT(RunToEnd(Actor({"notebook", "30"})).errors, HasSubstr("cannot make way"));
  EXPECT_EQ(SwappedMib().at(1), 0);
  EXPECT_TRUE(Wakes(*notebook, 2));
}

TEST_F(Swap, ACopyThatFailsMidwayLosesNothing) {
  // The second chunk of a piece, on its way out and in.
  ASSERT_TRUE(StartSmall("swap_turn = '0s'",
                         "clEnqueueReadBuffer size=1048832 skip=1 times=2 fail=-5;"
                         "clEnqueueWriteBuffer size=1048832 times=1 fail=-5;"
                         "clEnqueueWriteBuffer size=1048832 skip=2 times=1 refuse=-4",
                         "rocm"));
  const std::unique_ptr<Process> notebooks[] = {Notebook(40), Notebook(40)};
  for (const int use : {2, 3}) {
    for (const auto& notebook : notebooks) EXPECT_TRUE(Wakes(*notebook, use));
  }
}

TEST_F(Swap, RoomIsMadeWhenTheDriverHasLessThanTheAccountsSay) {
  ASSERT_TRUE(StartSmall("", "clEnqueueFillBuffer size=3145728 times=2 refuse=-4"));
  const auto notebook = Notebook(20);
  Process newcomer(Actor({"blank", "3145728"}));
  EXPECT_EQ(newcomer.Finish(), 0) << newcomer.errors();
  EXPECT_GT(SwappedMib().at(0), 0);
  EXPECT_TRUE(Wakes(*notebook, 2));
}

TEST_F(Swap, TheHostsMemoryIsPromisedOnlyOnceAndAHogLeavesRoomForSmallJobs) {
  ASSERT_TRUE(Start("[worker.environment]\nPOCL_MEMORY_LIMIT = '1'"));
  Process neighbour(Actor({"hold", "10"}));
  ASSERT_TRUE(neighbour.Await("holding"));
  for (const char* kibibytes : {"64", "65536"}) {
    Process hog(Actor({"hog", kibibytes}));
    ASSERT_TRUE(hog.Await("refused"));
    EXPECT_NEAR(NumberAfter(hog.output(), "after"), 1000, 60);
    EXPECT_THAT(hog.errors(), HasSubstr("has no room for"));
    EXPECT_TRUE(Solves(Solve()));
    const auto score = [&](int job) {
      return std::stoi(
          *ReadFile("/proc/" + Jobs().at(job).at("worker_pid").dump() + "/oom_score_adj"));
    };
    EXPECT_TRUE(Eventually([&] { return score(1) > score(0); }));
  }
  EXPECT_EQ(neighbour.Finish(), 0);
}

}  // namespace
}  // namespace clutch::test

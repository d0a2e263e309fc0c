// The device plugin, with two simulated GPUs of 4 GiB.
#include "tests/support/kubelet.h"
#include "tests/system/fleet/fixture.h"

namespace clutch::test {
namespace {

class Pods : public Fleet {
 protected:
  void SetUp() override {
    kubelet.emplace(folder.path());
    ASSERT_TRUE(StartPlugin());
  }

  bool StartPlugin() {
    return Start(
               "[daemon]\npause_on_stop = true\ndrain_time = '5m'\n[tenant.small]\nmemory = "
               "'1536MiB'\n"
               "[worker.environment]\nSIM_GPU_DEVICES = '2'\n",
               {"--driver", Prefix() / "libsim_gpu.so", "--kubelet", folder.path()}) &&
           daemon->Await("registered with the kubelet");
  }

  std::optional<Kubelet> kubelet;
};

TEST_F(Pods, EachHasItsNamespaceItsDeviceAndItsQuotaAndNoOtherRight) {
  const fs::path one = kubelet->StartPod("small", "one", 1);
  const fs::path whole = kubelet->StartPod("large", "whole", 4);
  const fs::path two = kubelet->StartPod("small", "two", 1);
  EXPECT_EQ(fs::status(one.parent_path()).permissions(), fs::perms::owner_all);
  Process first(InPod(one, Actor({"hold", "900"})));
  ASSERT_TRUE(first.Await("holding"));
  Process second(InPod(whole, Actor({"hold", "900"})));
  ASSERT_TRUE(second.Await("holding"));
  const Json jobs = Jobs();
  EXPECT_EQ(std::tie(jobs[0]["tenant"], jobs[0]["pod"], jobs[0]["memory_quota_bytes"]),
            std::tuple("small", "one", 1 << 30));
  EXPECT_EQ(jobs[0]["devices"], Json({1}));
  EXPECT_EQ(jobs[1]["devices"], Json({2}));
  EXPECT_TRUE(Does({"ps"}, "whole"));

  // The pod's own quota, and then its namespace's.
  EXPECT_TRUE(Says(InPod(one, Actor({"hold", "200"})), 1, "error -4"));
  EXPECT_TRUE(Says(InPod(two, Actor({"hold", "700"})), 1, "error -4"));
  EXPECT_TRUE(Says(InPod(two, Actor({"hold", "600"})), 0, "holding"));
  EXPECT_TRUE(
      Says(InPod(one, Clutch({"move", "1", "--device", "2"})), 5, "its pod may not use device 2"));
  EXPECT_TRUE(Says(InPod(one, Clutch({"drain"})), 5, "only root"));
  for (const fs::path& other : {two, whole}) {
    EXPECT_TRUE(Says(InPod(other, Clutch({"kill", "1"})), 4, "no job 1 of yours"));
    EXPECT_THAT(RunToEnd(InPod(other, Clutch({"ps", "--all"}))).output, Not(HasSubstr("hold 200")));
  }

  kubelet->ForgetPods();
  const fs::path heir = kubelet->StartPod("other", "heir", 3);
  EXPECT_TRUE(Eventually([&] { return Jobs().size() == 1; }));
  EXPECT_FALSE(fs::exists(one));
  EXPECT_TRUE(Solves(InPod(heir, Solve())));
}

TEST_F(Pods, TheKubeletHearsOfDrainsAndANewOneOfThePlugin) {
  EXPECT_EQ(kubelet->HealthyUnits().size(), 8U);
  ASSERT_TRUE(Does({"drain", "--device", "2"}));
  kubelet.emplace(folder.path());
  ASSERT_TRUE(Eventually([&] { return kubelet->registrations() != 0; }));
  EXPECT_THAT(kubelet->HealthyUnits(),
              testing::ElementsAre("gpu-1/1", "gpu-1/2", "gpu-1/3", "gpu-1/4"));
}

TEST_F(Pods, JobsGoOnThroughARestartAndARolloutWaitsForOneThatCannotBePaused) {
  const fs::path pod = kubelet->StartPod("team", "pod", 1);
  Process notebook(InPod(pod, Actor({"notebook", "8"})));
  ASSERT_TRUE(notebook.Await("used 1"));
  Restart();
  Process pinned(InPod(pod, Actor({"hold_svm", "1"})));
  ASSERT_TRUE(pinned.Await("holding"));
  daemon->Signal(SIGTERM);
  ASSERT_TRUE(daemon->Await("job 2 cannot be paused"));
  notebook.Signal(SIGUSR1);
  EXPECT_TRUE(notebook.Await("used 2"));
  EXPECT_TRUE(kubelet->HealthyUnits().empty());
  EXPECT_EQ(pinned.Finish(), 0);
  ASSERT_EQ(daemon->Finish(), 0);

  notebook.Signal(SIGUSR1);
  ASSERT_TRUE(StartPlugin());
  EXPECT_TRUE(notebook.Await("used 3"));
  EXPECT_EQ(Jobs().at(0)["memory_quota_bytes"], 1 << 30);
  EXPECT_EQ(notebook.Finish(), 0);
}

}  // namespace
}  // namespace clutch::test

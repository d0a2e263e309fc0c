#include <gtest/gtest.h>

#include "daemon/policy/fair_share.h"
#include "daemon/policy/kernel_timer.h"

namespace clutch::daemon {
namespace {

// The first tenant's time over the second's, on a device that unpaused tenants share by their
// `pull`.
double Simulate(double weight, double pull, int second_busy_one_tick_in, int& pauses) {
  FairShare share;
  FairShare::Tenants paused;
  double got[2] = {};
  for (int tick = 0; tick < 5000; ++tick) {
    const bool busy = tick % second_busy_one_tick_in == 0;
    const double first = paused.contains("a") ? 0 : pull;
    const double second = paused.contains("b") || !busy ? 0 : 1;
    got[0] += first / (first + second);
    got[1] += second / (first + second);
    paused = share.Tick({{"a", {weight, true, first}}, {"b", {1, busy, second}}}, 0.01);
    pauses += paused.contains("a") + paused.contains("b");
  }
  return got[0] / got[1];
}

TEST(FairShare, FollowsTheWeightsAndNotTheNumberOfJobs) {
  int pauses = 0;
  EXPECT_NEAR(Simulate(3, 1, 1, pauses), 3, 0.1);
  EXPECT_NEAR(Simulate(1, 8, 1, pauses), 1, 0.05);
}

TEST(FairShare, PausesNobodyForALightUser) {
  int pauses = 0;
  Simulate(0.1, 1, 4, pauses);
  EXPECT_EQ(pauses, 0);
}

// The tenths of a second until a timeout of 2 s strikes, or zero if it does not within a minute.
int TicksToTimeout(const std::function<void(int tick, KernelTimer::Sample&)>& describe) {
  constexpr uint64_t kTick = 100'000'000;
  KernelTimer timer;
  for (int tick = 1; tick <= 600; ++tick) {
    KernelTimer::Sample sample = {tick * kTick, kTick, kTick, 1, 0, 1};
    describe(tick, sample);
    if (timer.Overran(sample, std::chrono::seconds(2))) return tick;
  }
  return 0;
}

TEST(KernelTimer, CountsOnlyTheJobsShareOfTheDevice) {
  EXPECT_EQ(TicksToTimeout([](int, auto& sample) { sample.running_since_ns = 1; }), 22);
  EXPECT_NEAR(TicksToTimeout([](int tick, auto& sample) {
                sample.running_since_ns = 1;
                sample.share = tick % 10 == 0;
              }),
              210, 10);
  EXPECT_EQ(TicksToTimeout([](int tick, auto& sample) {
              sample.progress = tick / 19;
              sample.running_since_ns = 1 + sample.progress * 19 * sample.elapsed_ns;
            }),
            0);
}

TEST(KernelTimer, ALongBuildLeavesNothingOnTheClock) {
  EXPECT_EQ(TicksToTimeout([](int tick, auto& sample) { sample.compiling = tick <= 100; }), 126);
}

}  // namespace
}  // namespace clutch::daemon

// Seeded simulations of jobs on a device whose driver gives each busy process 2 ms in turn.
#include "daemon/policy/device_share.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <random>

namespace clutch::daemon {
namespace {

constexpr double kStep = 50e-6;
constexpr double kDriverSlice = 2e-3;
constexpr double kSwitch = 150e-6;

// A program and its worker. It launches kernels, waits for them all and pauses, again and again.
struct SimulatedJob {
  enum class Fault { kNone, kStopped, kHidingItsTime, kLying };

  bool wants() const {
    return fault != Fault::kNone || unsent != 0 || !driver.empty() || now < lingers_until;
  }

  void Step(double time) {
    now = time;
    if (fault == Fault::kLying) ++progress;
    if (fault != Fault::kNone) return;
    if (unsent == 0 && driver.empty() && now >= resumes_at) {
      unsent = tries_first ? 1 : kernels;
      began = now;
    }
    const auto has_enough = [&] {
      return permit.paced && static_cast<double>(driver.size()) * kernel > 5e-3;
    };
    for (; unsent != 0 && !permit.held && !has_enough(); --unsent, ++launches)
      driver.push_back(tries_first ? kStep : kernel);
  }

  void Compute(double seconds) {
    work += seconds;
    longest_stall = std::max(longest_stall, now - std::max(began, std::exchange(served_at, now)));
    if ((driver.front() -= seconds) > 1e-9) return;
    driver.pop_front();
    ++progress;
    if (unsent != 0 || !driver.empty()) return;
    if (!tries_first) latencies.push_back(now - began);
    resumes_at = std::exchange(tries_first, false) ? std::floor(now) + 1 : now + pause;
    lingers_until = now + 150e-6;
  }

  std::string tenant;
  double kernel = 2e-3;
  int kernels = 1000;
  double pause = 0;
  double weight = 1;
  Priority priority = Priority::kNormal;
  // It claims to be computing for ever, and only a liar's worker seems to get on.
  Fault fault = Fault::kNone;
  // It runs one brief kernel, and begins at the next full second.
  bool tries_first = false;

  Permit permit = {true, true, true};
  std::deque<double> driver;
  int unsent = 0;
  uint64_t launches = 0, progress = 0;
  double now = 0, began = 0, resumes_at = 0, lingers_until = 0, served_at = 0;
  double used = 0, work = 0, longest_stall = 0;
  std::pair<bool, bool> reported;
  std::vector<double> latencies;
};

using SimulatedJobs = std::vector<SimulatedJob>;

class SimulatedDevice {
 public:
  SimulatedDevice(SimulatedJobs& jobs, bool takes_turns) : jobs_(jobs), takes_turns_(takes_turns) {}

  void Run(double seconds) {
    for (int step = 0; step * kStep < seconds; ++step) {
      const double now = 1000 + step * kStep;
      bool asked = now >= review_at_;
      for (SimulatedJob& job : jobs_) {
        job.Step(now);
        const std::pair state(job.wants(), job.wants() && job.permit.held && job.driver.empty());
        asked |=
            std::exchange(job.reported, state) != state && (job.permit.reports || state.second);
      }
      if (asked) Review(now);
      Compute();
    }
  }

 private:
  static bool Computes(const SimulatedJob& job) {
    return !job.driver.empty() || job.fault != SimulatedJob::Fault::kNone;
  }

  void Review(double now) {
    std::vector<Contender> all;
    for (SimulatedJob& job : jobs_) {
      all.push_back({{all.size() + 1, job.tenant, job.weight, job.priority, job.wants(),
                      Computes(job), job.launches, job.progress, std::exchange(job.used, 0)}});
    }
    review_at_ = now + share_.Review(all, now, takes_turns_);
    for (size_t i = 0; i < all.size(); ++i) jobs_[i].permit = all[i].permit;
  }

  void Compute() {
    const auto busy = static_cast<double>(std::ranges::count_if(jobs_, Computes));
    for (SimulatedJob& job : jobs_) {
      if (Computes(job) && job.fault != SimulatedJob::Fault::kHidingItsTime)
        job.used += kStep / busy;
      if (!takes_turns_ && !job.driver.empty()) job.Compute(kStep / busy);
    }
    if (!takes_turns_) return;
    if (jobs_[current_].driver.empty() || slice_ >= kDriverSlice) {
      for (size_t i = 1; i < jobs_.size(); ++i) {
        if (jobs_[(current_ + i) % jobs_.size()].driver.empty()) continue;
        current_ = (current_ + i) % jobs_.size();
        slice_ = -kSwitch;
        break;
      }
    }
    if ((slice_ += kStep) > 1e-9 && !jobs_[current_].driver.empty()) jobs_[current_].Compute(kStep);
  }

  SimulatedJobs& jobs_;
  const bool takes_turns_;
  DeviceShare share_;
  double review_at_ = 0;
  size_t current_ = 0;
  double slice_ = 0;
};

SimulatedJobs Simulated(SimulatedJobs jobs, double seconds = 4, bool takes_turns = true) {
  SimulatedDevice(jobs, takes_turns).Run(seconds);
  return jobs;
}

double WorkOf(const SimulatedJobs& jobs, const std::string& tenant = "") {
  double work = 0;
  for (const SimulatedJob& job : jobs)
    work += tenant.empty() || job.tenant == tenant ? job.work : 0;
  return work;
}

TEST(DeviceShare, AJobAloneIsNeitherHeldNorPacedAndReportsNothing) {
  const Permit permit = Simulated({{"a"}}, 0.1).front().permit;
  EXPECT_FALSE(permit.held || permit.paced || permit.reports);
}

TEST(DeviceShare, ALightUserWaitsForOneSliceOfTheDriverAtMost) {
  for (const double kernel : {0.3e-3, 2e-3, 17e-3, 50e-3}) {
    SimulatedJobs jobs = {
        {"light", 0.2e-3, 5, 0.019}, {"a", kernel}, {"b", kernel}, {"c", kernel}, {"d", kernel}};
    for (SimulatedJob& job : jobs) job.tries_first = true;
    jobs = Simulated(jobs, 5);
    std::vector<double>& latencies = jobs.front().latencies;
    std::ranges::sort(latencies);
    EXPECT_LT(latencies.at(latencies.size() * 99 / 100), 4e-3) << kernel;
    EXPECT_GT(WorkOf(jobs), 4 * 0.93) << kernel;
  }
}

TEST(DeviceShare, JobsOfSmallLaunchesDoNotPayASwitchForEach) {
  const SimulatedJob small = {"a", kStep, 1, 2 * kStep};
  const SimulatedJobs jobs = Simulated(SimulatedJobs(12, small), 2);
  EXPECT_GT(WorkOf(jobs), 0.9 * WorkOf(Simulated({small}, 2)));
  for (const SimulatedJob& job : jobs) EXPECT_GT(job.work, 0.8 * WorkOf(jobs) / 12);
}

TEST(DeviceShare, WeightsHoldWhateverTheKernelsAndTheNumberOfJobs) {
  for (const bool takes_turns : {true, false}) {
    for (const double kernel : {0.5e-3, 30e-3, 0.2}) {
      const SimulatedJobs jobs =
          Simulated({{.tenant = "a", .weight = 3}, {"b", kernel}, {"b", kernel}, {"b", kernel}},
                    kernel > 0.1 ? 20 : 6, takes_turns);
      EXPECT_NEAR(WorkOf(jobs, "a") / WorkOf(jobs, "b"), 3, 0.45) << kernel << " " << takes_turns;
    }
  }
}

TEST(DeviceShare, AJobThatPausesDoesNotWaitOutLongKernels) {
  const SimulatedJobs jobs = Simulated({{"a", 3e-3, 1, 1e-3}, {"b", 50e-3}});
  EXPECT_GT(WorkOf(jobs, "a"), 4 * 0.25);
}

TEST(DeviceShare, AStoppedOrLyingHolderStallsNobodyForLong) {
  for (const auto fault : {SimulatedJob::Fault::kStopped, SimulatedJob::Fault::kHidingItsTime,
                           SimulatedJob::Fault::kLying}) {
    const SimulatedJobs jobs = Simulated({{.tenant = "a", .fault = fault}, {"b"}});
    EXPECT_LT(jobs.back().longest_stall, 0.1);
    EXPECT_GT(jobs.back().work, 4 * (fault == SimulatedJob::Fault::kStopped ? 0.9 : 0.45));
  }
}

TEST(DeviceShare, LowerPrioritiesGetOnlyEnoughNotToStarve) {
  for (const bool takes_turns : {true, false}) {
    SimulatedJobs jobs(20, {.tenant = "low", .weight = 100, .priority = Priority::kLow});
    jobs.push_back({.tenant = "high", .priority = Priority::kHigh});
    jobs = Simulated(jobs, 8, takes_turns);
    EXPECT_GT(WorkOf(jobs, "high"), 8 * 0.88);
    for (const SimulatedJob& job : jobs) EXPECT_GT(job.work, 0);
  }
}

TEST(DeviceShare, AThousandRandomJobsOnSixtyFourDevicesAllGetOn) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<double> values) {
    return values.begin()[random() % values.size()];
  };
  std::vector<SimulatedJobs> devices(64);
  for (int i = 0; i < 1000; ++i) {
    devices[random() % devices.size()].push_back(
        {std::to_string(random() % 8), pick({kStep, 1e-3, 8e-3}),
         static_cast<int>(pick({1, 4, 1000})), pick({0, 1e-3, 0.05})});
  }
  for (SimulatedJobs& jobs : devices) {
    jobs = Simulated(jobs, 1.5);
    EXPECT_GT(WorkOf(jobs), 1.5 * 0.6);
    for (const SimulatedJob& job : jobs) EXPECT_GT(job.work, 0) << job.tenant;
  }
}

}  // namespace
}  // namespace clutch::daemon

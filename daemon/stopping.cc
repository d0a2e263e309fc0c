#include "daemon/stopping.h"

#include "daemon/config/log.h"
#include "proto/base/units.h"

namespace clutch::daemon {

void StopJobs(const Core& core, std::chrono::milliseconds drain_time,
              const std::function<bool(std::chrono::milliseconds)>& is_hurried) {
  using namespace std::chrono_literals;
  JobTable& jobs = core.jobs;
  auto deadline = Job::Clock::now() + drain_time;
  const auto has_time = [&](std::chrono::milliseconds wait) {
    if (is_hurried(wait)) deadline = {};
    return Job::Clock::now() < deadline;
  };
  const Watcher in_time = [&](const wire::Stage&) { return has_time(0ms); };
  if (!jobs.Running().empty())
    Log("stopping: running jobs have " + FormatSeconds(Seconds(drain_time)) + " to finish");

  // While it waits for a job that cannot be paused, the others go on, and new ones start.
  const bool pauses = core.settings.Get()->pause_on_stop;
  // That leaves time to pause them again.
  const auto last_call = deadline - std::min<std::chrono::milliseconds>(drain_time / 2, 15min);
  while (pauses && has_time(0ms) && Job::Clock::now() < last_call) {
    const std::set<uint64_t> awaited = core.mover.PauseForStop(in_time);
    if (awaited.empty()) break;
    core.mover.ResumeAfterStop(in_time);
    const auto is_awaited = [&](const auto& job) { return awaited.contains(job->terms.id); };
    while (std::ranges::any_of(jobs.Running(), is_awaited) && has_time(50ms) &&
           Job::Clock::now() < last_call) {
    }
  }

  jobs.StopAdmitting();
  core.line.Dismiss([](uint64_t, const Caller&) { return true; }, "the daemon is shutting down");
  if (pauses) core.mover.PauseForStop(in_time);
  while (!jobs.Running().empty() && has_time(10ms)) {
  }
  jobs.EndAll([](const Job& job) { return job.running() != nullptr; }, "the daemon shut down");
  core.mover.Close("the daemon is shutting down");
  core.mover.Shelve();
  for (const auto last = Job::Clock::now() + 5s; !jobs.AwaitEmpty(0ms); jobs.AwaitEmpty(50ms)) {
    jobs.EndAll([](const Job&) { return true; }, "the daemon shut down");
    if (Job::Clock::now() > last) return;
  }
}

}  // namespace clutch::daemon

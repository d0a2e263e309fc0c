#include "daemon/policy/watchdog.h"

#include "daemon/launch/footprint.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kFootprintPeriodNs = 250'000'000;
// What a driver and its compiler may take beyond the quota, for each job.
constexpr uint64_t kDriverAllowance = uint64_t{512} << 20;
constexpr uint64_t kCompilerAllowance = uint64_t{2} << 30;

}  // namespace

std::chrono::milliseconds Watchdog::Tick() {
  RunningJobs jobs = jobs_.Running();
  std::erase_if(jobs, [](const auto& job) { return !job->worker_ready(); });
  const uint64_t now = worker::NowNs();
  const uint64_t elapsed = now - std::exchange(last_tick_ns_, now);
  std::map<uint64_t, Watch> kept;
  for (const auto& job : jobs) {
    const uint64_t cpu_ns = CpuTimeNs(job->worker().pid());
    Watch& watch = kept[job->serial] =
        watches_.try_emplace(job->serial, Watch{cpu_ns}).first->second;
    watch.cpu_used_ns = cpu_ns - std::min(cpu_ns, std::exchange(watch.cpu_ns, cpu_ns));
  }
  watches_ = std::move(kept);

  for (const auto& job : jobs) job->Apply(settings_);
  CheckTimeouts(jobs, now, elapsed);
  if (now - last_footprint_ns_ >= kFootprintPeriodNs) {
    last_footprint_ns_ = now;
    CheckFootprints(jobs);
    PrepareForShortage(jobs);
  }
  // The timer samples who has the device.
  const auto is_timed_closely = [](const auto& job) {
    return job->status().has_timeout && job->HasWork();
  };
  if (jobs.size() > 1 && std::ranges::any_of(jobs, is_timed_closely)) return 10ms;
  return jobs_.Running().empty() ? -1ms : 100ms;
}

bool Watchdog::Runs(const RunningJob& job, const ServedDevice& device) {
  return job.IsBusyOn(device.summary.id()) && !job.stopped;
}

void Watchdog::CheckTimeouts(const RunningJobs& jobs, uint64_t now, uint64_t elapsed) {
  const auto has_limit = [&](const auto& job) {
    return settings_.QuotaOf(job->terms.caller).kernel_timeout.has_value();
  };
  if (std::ranges::none_of(jobs, has_limit)) return;
  std::map<uint64_t, double> rivals;
  for (const auto& job : jobs) {
    for (const ServedDevice& device : job->inventory->devices)
      rivals[device.summary.id()] += Runs(*job, device);
  }
  for (const auto& job : jobs) {
    const auto limit = settings_.QuotaOf(job->terms.caller).kernel_timeout;
    if (!limit) continue;
    Watch& watch = watches_.at(job->serial);
    double share = job->stopped ? 0 : 1;
    for (const ServedDevice& device : job->inventory->devices) {
      // A GPU serves one job at a time, and a CPU one on each core.
      const double places = device.is_cpu ? std::max(device.summary.compute_units(), 1U) : 1;
      if (Runs(*job, device)) share = std::min(share, places / rivals[device.summary.id()]);
    }
    const worker::StatusPage& status = job->status();
    if (watch.timer.Overran(
            {now, elapsed, watch.cpu_used_ns, share, status.running_since_ns, status.progress,
             status.building || status.compiling || status.in_driver_call},
            *limit)) {
      job->End("a kernel ran longer than the tenant's kernel_timeout of " +
               FormatSeconds(Seconds(*limit)));
    }
  }
}

// Buffers in shared memory that only the program has touched count against no worker, so the kernel
// is told of them. It then ends the job that holds the most. They count twice, so that the worker
// goes before its program, which can then hear why.
void Watchdog::PrepareForShortage(const RunningJobs& jobs) {
  MemoryRanOutLately();
  for (const auto& job : jobs) {
    constexpr uint64_t kScale = 1000;
    const uint64_t score =
        std::min(2 * job->HostBufferBytes() / (host_bytes_ / kScale + 1), kScale);
    if (std::exchange(watches_.at(job->serial).oom_score, score) != score)
      job->worker().AdjustOomScore(score);
    WorkerCgroup* cgroup = job->worker().cgroup();
    if (cgroup == nullptr) continue;
    // What it holds by right can be above a quota that was lowered.
    cgroup->LimitMemory(settings_.QuotaOf(job->terms.caller).memory.transform([&](uint64_t quota) {
      return std::max<uint64_t>(quota, job->reserved_bytes) + kCompilerAllowance;
    }));
  }
}

void Watchdog::CheckFootprints(const RunningJobs& jobs) {
  struct Usage {
    Account payer;
    uint64_t beyond_allowance = 0;
    RunningJob* worst = nullptr;
    uint64_t worst_excess = 0;
  };
  std::map<std::string, Usage> by_account;
  for (const auto& job : jobs) {
    if (job->end_reason()) continue;
    const bool limited = settings_.QuotaOf(job->terms.caller).memory.has_value();
    const Footprint footprint = job->Measure(limited);
    if (footprint.processes > Footprint::kMaxProcesses ||
        footprint.threads > Footprint::kMaxThreads) {
      job->End(absl::StrCat("its worker started more than ", Footprint::kMaxProcesses,
                            " processes or ", Footprint::kMaxThreads, " threads"));
    }
    if (!limited) continue;
    const uint64_t allowance = job->status().building ? kCompilerAllowance : kDriverAllowance;
    const uint64_t measured = job->MeasuredBytes(footprint);
    const uint64_t charged = measured - std::min(measured, allowance);
    // What it holds by right is no excess, even under a quota that was lowered since.
    const uint64_t excess = charged - std::min<uint64_t>(charged, job->reserved_bytes);
    for (const Account& payer : job->terms.caller.Payers()) {
      Usage& usage = by_account.try_emplace(payer.key(), payer).first->second;
      usage.beyond_allowance += charged;
      if (excess > usage.worst_excess) usage = {payer, usage.beyond_allowance, job.get(), excess};
    }
  }
  for (const auto& [key, usage] : by_account) {
    const uint64_t quota = settings_.QuotaOf(usage.payer).memory.value_or(UINT64_MAX);
    if (usage.worst == nullptr || usage.beyond_allowance <= quota) continue;
    usage.worst->End(absl::StrCat("its worker took more memory than the ", usage.payer.kind(),
                                  "'s quota of ", FormatSize(quota)));
  }
}

}  // namespace clutch::daemon

#include "daemon/policy/watchdog.h"

#include "daemon/launch/footprint.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kMaxProcesses = 64;
constexpr uint64_t kMaxThreads = 4096;
constexpr uint64_t kFootprintPeriodNs = 250'000'000;
// What a driver and its compiler may take beyond the quota, for each job.
constexpr uint64_t kDriverAllowance = uint64_t{512} << 20;
constexpr uint64_t kCompilerAllowance = uint64_t{2} << 30;

}  // namespace

std::chrono::milliseconds Watchdog::Tick() {
  const std::shared_ptr<const Config> config = settings_.Get();
  Jobs jobs = jobs_.Running();
  std::erase_if(jobs, [](const auto& job) { return !job->worker_ready(); });
  const uint64_t now = worker::NowNs();
  const uint64_t elapsed = now - std::exchange(last_tick_ns_, now);
  std::map<uint64_t, Watch> kept;
  std::set<std::string> tenants;
  for (const auto& job : jobs) {
    const uint64_t cpu_ns = CpuTimeNs(job->worker().pid());
    Watch& watch = kept[job->terms.id] =
        watches_.try_emplace(job->terms.id, Watch{cpu_ns}).first->second;
    watch.cpu_used_ns = cpu_ns - std::min(cpu_ns, std::exchange(watch.cpu_ns, cpu_ns));
    tenants.insert(job->terms.caller.tenant);
  }
  watches_ = std::move(kept);

  for (const auto& job : jobs) job->Apply(config->QuotaOf(job->terms.caller.tenant));
  CheckTimeouts(jobs, *config, now, elapsed);
  if (now - last_footprint_ns_ >= kFootprintPeriodNs) {
    last_footprint_ns_ = now;
    CheckFootprints(jobs, *config);
  }
  ShareDevices(jobs, *config, elapsed);
  const auto wants_device = [](const auto& job) {
    return job->status().busy_devices != 0 || job->throttled;
  };
  if (tenants.size() > 1 && std::ranges::any_of(jobs, wants_device)) return 10ms;
  return jobs_.Running().empty() ? -1ms : 100ms;
}

bool Watchdog::Runs(const Job& job, const ServedDevice& device) const {
  return job.IsBusyOn(device.summary.id()) && !watches_.at(job.terms.id).stopped;
}

void Watchdog::CheckTimeouts(const Jobs& jobs, const Config& config, uint64_t now,
                             uint64_t elapsed) {
  const auto has_limit = [&](const auto& job) {
    return config.QuotaOf(job->terms.caller.tenant).kernel_timeout.has_value();
  };
  if (std::ranges::none_of(jobs, has_limit)) return;
  std::map<uint64_t, double> rivals;
  for (const auto& job : jobs) {
    for (const ServedDevice& device : job->terms.inventory->devices)
      rivals[device.summary.id()] += Runs(*job, device);
  }
  for (const auto& job : jobs) {
    const auto limit = config.QuotaOf(job->terms.caller.tenant).kernel_timeout;
    if (!limit) continue;
    Watch& watch = watches_.at(job->terms.id);
    double share = watch.stopped ? 0 : 1;
    for (const ServedDevice& device : job->terms.inventory->devices) {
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

void Watchdog::CheckFootprints(const Jobs& jobs, const Config& config) {
  struct Usage {
    uint64_t beyond_allowance = 0;
    Job* worst = nullptr;
    uint64_t worst_excess = 0;
  };
  std::map<std::string, Usage> by_tenant;
  for (const auto& job : jobs) {
    if (job->end_reason()) continue;
    const bool limited = config.QuotaOf(job->terms.caller.tenant).memory.has_value();
    const Footprint footprint =
        MeasureFootprint(job->worker().pid(), job->worker().sandboxed(), limited);
    if (footprint.processes > kMaxProcesses || footprint.threads > kMaxThreads) {
      job->End(absl::StrCat("its worker started more than ", kMaxProcesses, " processes or ",
                            kMaxThreads, " threads"));
    }
    if (!limited) continue;
    const uint64_t allowance = job->status().building ? kCompilerAllowance : kDriverAllowance;
    const uint64_t measured = job->MeasuredBytes(footprint);
    const uint64_t charged = measured - std::min(measured, allowance);
    // What it holds by right is no excess, even under a quota that was lowered since.
    const uint64_t excess = charged - std::min<uint64_t>(charged, job->reserved_bytes);
    Usage& usage = by_tenant[job->terms.caller.tenant];
    usage.beyond_allowance += charged;
    if (excess > usage.worst_excess) usage = {usage.beyond_allowance, job.get(), excess};
  }
  for (const auto& [tenant, usage] : by_tenant) {
    const uint64_t quota = *config.QuotaOf(tenant).memory;
    if (usage.worst == nullptr || usage.beyond_allowance <= quota) continue;
    usage.worst->End("its worker took more memory than the tenant's quota of " + FormatSize(quota));
  }
}

void Watchdog::ShareDevices(const Jobs& jobs, const Config& config, uint64_t elapsed) {
  std::map<uint64_t, std::map<std::string, FairShare::Demand>> demands;
  const auto for_each_device = [&](const Job& job, auto visit) {
    for (const ServedDevice& device : job.terms.inventory->devices) {
      if (job.Uses(device.summary.id())) visit(device, job.terms.caller.tenant);
    }
  };
  for (const auto& job : jobs) {
    for_each_device(*job, [&](const ServedDevice& device, const std::string& tenant) {
      const uint64_t id = device.summary.id();
      const bool busy = job->IsBusyOn(id);
      FairShare::Demand& demand = demands[id][tenant];
      demand.weight = config.QuotaOf(tenant).weight;
      demand.busy |= busy;
      // A GPU's driver takes turns among the processes that have work for it.
      demand.usage +=
          static_cast<double>(device.is_cpu ? watches_.at(job->terms.id).cpu_used_ns : busy);
    });
  }
  std::erase_if(shares_, [&](const auto& entry) { return !demands.contains(entry.first); });
  std::map<uint64_t, std::map<std::string, FairShare::Verdict>> verdicts;
  for (const auto& [id, demand] : demands)
    verdicts[id] = shares_[id].Tick(demand, static_cast<double>(elapsed) / 1e9);

  for (const auto& job : jobs) {
    // A CPU device's kernels can be stopped. A GPU's cannot, so there the worker adds no more.
    bool stop = false;
    bool throttle = false;
    bool contended = false;
    for_each_device(*job, [&](const ServedDevice& device, const std::string& tenant) {
      const FairShare::Verdict verdict = verdicts[device.summary.id()][tenant];
      (device.is_cpu ? stop : throttle) |= verdict.paused;
      contended |= verdict.contended && !device.is_cpu;
    });
    job->status().throttled = throttle;
    job->status().contended = contended;
    job->throttled = stop || throttle;
    if (std::exchange(watches_.at(job->terms.id).stopped, stop) || stop)
      job->worker().Signal(stop ? SIGSTOP : SIGCONT);
  }
}

}  // namespace clutch::daemon

#include "daemon/policy/arbiter.h"

#include <numeric>
#include <ranges>

namespace clutch::daemon {
namespace {

constexpr double kLongestPeriod = 0.1;
constexpr double kPeriodWhileAsked = 0.01;

double InSeconds(uint64_t ns) { return static_cast<double>(ns) / 1e9; }

double Sum(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

}  // namespace

std::chrono::milliseconds Arbiter::Tick() {
  const MutexLock lock(mutex_);
  period_ = ReviewAll();
  return std::isfinite(period_) ? std::chrono::milliseconds(std::lround(period_ * 1e3)) : kForever;
}

void Arbiter::Review() {
  const MutexLock lock(mutex_);
  if (ReviewAll() < period_) hasten_();
}

double Arbiter::ReviewAll() {
  const RunningJobs jobs = jobs_.Running();
  const uint64_t now_ns = worker::NowNs();
  const double elapsed = InSeconds(now_ns - std::exchange(reviewed_ns_, now_ns));
  std::erase_if(records_, [&](const auto& entry) {
    return !std::ranges::binary_search(jobs, entry.first, {},
                                       [](const auto& job) { return job->serial; });
  });
  std::vector<Entry> entries;
  entries.reserve(jobs.size());
  for (const auto& job : jobs) {
    // One from before a restart has been idle all along.
    Record& record =
        records_.try_emplace(job->serial, Record{.uses = job->status().uses}).first->second;
    entries.push_back(
        {*job, record, settings_.QuotaOf(job->terms.caller), job->terms.caller.key()});
    const uint64_t uses = job->status().uses;
    if (std::exchange(record.uses, uses) != uses || job->HasWork()) job->active_ns = now_ns;
  }
  const std::map<uint64_t, DeviceUsers> by_device = UsersByDevice(jobs);
  double period = jobs.empty() ? INFINITY : kLongestPeriod;
  if (!jobs.empty() && rationing_.Review(jobs, by_device, *settings_.Get(), now_ns))
    period = kPeriodWhileAsked;

  std::erase_if(shares_, [&](const auto& entry) { return !by_device.contains(entry.first); });
  for (const auto& [id, use] : by_device) {
    std::vector<Entry*> users;
    users.reserve(use.jobs.size());
    for (const RunningJob* job : use.jobs) {
      users.push_back(&*std::ranges::lower_bound(
          entries, job->serial, {}, [](const Entry& entry) { return entry.job.serial; }));
    }
    period = std::min(period, Share(*use.device, users, now_ns, elapsed));
  }
  for (const Entry& entry : entries) Apply(entry, elapsed);
  return period;
}

// Jobs that had work in the driver at once divide that time among them.
std::vector<double> Arbiter::DivideTime(const ServedDevice& device, std::span<Entry* const> users,
                                        uint64_t now_ns, double elapsed) {
  const uint64_t id = device.summary.id();
  std::vector<double> claimed;
  std::vector<double> on_processor;
  for (const Entry* user : users) {
    const worker::DeviceStatus& status = user->job.status().by_device[id - 1];
    // In this order, a command that ends meanwhile is counted late rather than twice.
    uint64_t busy_ns = status.busy_ns;
    if (const uint64_t since = status.busy_since_ns; since != 0 && since < now_ns)
      busy_ns += now_ns - since;
    uint64_t& counted = user->record.busy_ns[id];
    claimed.push_back(std::min(InSeconds(busy_ns - std::min(busy_ns, counted)), elapsed));
    counted = std::max(counted, busy_ns);
    const bool measured = device.is_cpu && users.size() > 1 && claimed.back() > 0;
    const uint64_t cpu_ns = measured
                                ? std::max(CpuTimeNs(user->job.worker().pid()), user->record.cpu_ns)
                                : user->record.cpu_ns;
    on_processor.push_back(InSeconds(cpu_ns - std::exchange(user->record.cpu_ns, cpu_ns)));
  }
  const double busy = std::min(Sum(claimed), elapsed);
  std::vector<double> parts = Sum(on_processor) > 0 ? std::move(on_processor) : std::move(claimed);
  const double total = Sum(parts);
  for (double& part : parts) part = total > 0 ? part / total * busy : 0;
  return parts;
}

double Arbiter::Share(const ServedDevice& device, std::span<Entry* const> users, uint64_t now_ns,
                      double elapsed) {
  const uint64_t bit = worker::BitOf(device.summary.id());
  const std::vector<double> used = DivideTime(device, users, now_ns, elapsed);
  std::vector<Contender> contenders;
  contenders.reserve(users.size());
  for (const auto& [user, seconds] : std::views::zip(users, used)) {
    RunningJob& job = user->job;
    const worker::StatusPage& page = job.status();
    job.owner->device_seconds += seconds;
    const bool alive = !job.end_reason();
    contenders.push_back(
        {{job.serial, user->account, user->quota.weight, job.terms.PriorityUnder(user->quota),
          alive && (page.wanted_devices & bit), alive && (page.computing_devices & bit),
          page.launches, page.progress, seconds}});
  }
  const double period = shares_[device.summary.id()].Review(contenders, InSeconds(now_ns),
                                                            device.summary.takes_turns());
  for (const auto& [user, contender] : std::views::zip(users, contenders)) {
    const Permit& permit = contender.permit;
    user->reports |= permit.reports;
    // A CPU device's kernels can be stopped. A GPU's cannot, so there the worker adds no more.
    if (device.is_cpu) {
      user->stopped |= permit.held && (contender.wants || contender.used > 0);
      continue;
    }
    if (permit.paced) user->paced_devices |= bit;
    if (permit.held) user->held_devices |= bit;
    user->waiting |= permit.held && contender.wants && !contender.computes;
  }
  return period;
}

void Arbiter::Apply(const Entry& entry, double elapsed) {
  RunningJob& job = entry.job;
  worker::StatusPage& page = job.status();
  page.paced_devices = entry.paced_devices;
  page.reports_demand = entry.reports;
  const uint64_t freed = page.held_devices.exchange(entry.held_devices) & ~entry.held_devices;
  if (freed != 0 && page.held_commands != 0) job.worker().Wake();
  if (job.stopped.exchange(entry.stopped) || entry.stopped)
    job.worker().Signal(entry.stopped ? SIGSTOP : SIGCONT);

  job.throttled = entry.waiting || entry.stopped;
  if (std::exchange(entry.record.waiting, job.throttled || page.ask.number != 0))
    job.owner->waited_seconds += elapsed;
}

}  // namespace clutch::daemon

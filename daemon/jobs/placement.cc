#include "daemon/jobs/placement.h"

#include "absl/strings/str_join.h"
#include "daemon/jobs/seats.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kPromiseLasts = 10s;
constexpr size_t kMaxPromises = 4096;

// A busy job counts as one, and so does all of the device's memory.
constexpr double kIdleJobLoad = 0.25;
constexpr uint64_t kIdleAfterNs = 2'000'000'000;
// More than any GPU's.
constexpr double kCpuLoad = 1e6;

}  // namespace

std::map<uint64_t, double> Placement::LoadsOf(const Inventory& inventory, uint64_t devices) {
  const RunningJobs running = jobs_.Running();
  const std::set<std::pair<uint64_t, uint64_t>> seen_before = std::exchange(seen_, {});
  std::erase_if(promises_, [now = Job::Clock::now()](const Promise& promise) {
    return promise.expires < now;
  });
  std::map<uint64_t, double> loads;
  for (const ServedDevice& device : inventory.devices) {
    const uint64_t id = device.summary.id();
    double load = device.is_cpu ? kCpuLoad : 0;
    for (const auto& job : running) {
      if (!job->Uses(id)) continue;
      if (!seen_before.contains(*seen_.emplace(id, job->terms.id).first)) {
        const auto kept = std::ranges::find_if(promises_, [&](const Promise& promise) {
          return promise.device == id && promise.tenant == job->terms.caller.tenant;
        });
        if (kept != promises_.end()) promises_.erase(kept);
      }
      if (!(devices & worker::BitOf(id)) || job->ending()) continue;
      const uint64_t active_ns = job->active_ns;
      load += worker::NowNs() - active_ns < kIdleAfterNs ? 1 : kIdleJobLoad;
      load += std::min(
          static_cast<double>(job->BytesFor(id)) / static_cast<double>(device.capacity + 1), 1.0);
    }
    if (devices & worker::BitOf(id))
      loads[id] = load + static_cast<double>(std::ranges::count(promises_, id, &Promise::device));
  }
  return loads;
}

uint64_t Placement::Choose(const std::map<uint64_t, double>& loads,
                           const std::string* promised_to) {
  if (loads.empty()) return 0;
  const uint64_t id =
      std::ranges::min_element(loads, {}, [](const auto& entry) { return entry.second; })->first;
  if (promised_to != nullptr && promises_.size() < kMaxPromises)
    promises_.push_back({*promised_to, id, Job::Clock::now() + kPromiseLasts});
  return id;
}

void Placement::Refresh() {
  const MutexLock lock(mutex_);
  if (!promises_.empty()) LoadsOf(*hardware_.inventory(), 0);
}

uint64_t Placement::Place(const std::string& tenant, uint64_t candidates) {
  const MutexLock lock(mutex_);
  return Choose(LoadsOf(*hardware_.inventory(), candidates), &tenant);
}

void Placement::LimitFreeMemory(wire::Device& device, const Account& account) const {
  InfoMap info(device.info());
  // With no worker to ask, it is what was free at the start, less what jobs have taken.
  if (auto free = info.Find<FreeMemory>(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD)) {
    uint64_t bytes = free->total_kib * 1024;
    for (const auto& job : jobs_.Running()) {
      if (job->Uses(device.id()) && !job->ending()) bytes -= std::min(bytes, job->ShownBytes());
    }
    free->LimitTo(std::min(bytes, jobs_.QuotaLeft(account)));
    info.Set(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, *free);
    *device.mutable_info() = {info.begin(), info.end()};
  }
}

absl::Status Placement::CheckUndrained(const Account& account) const {
  uint64_t allowed = 0;
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  for (const ServedDevice& device : inventory->devices)
    allowed |= worker::BitOf(device.summary.id());
  allowed &= settings_.QuotaOf(account).devices;
  return allowed != 0 && (allowed & ~settings_.drained_devices) == 0
             ? absl::FailedPreconditionError("the daemon is drained, and admits no job")
             : absl::OkStatus();
}

std::vector<wire::Device> Placement::Candidates(const Account& account) {
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  const MutexLock lock(mutex_);
  const std::map<uint64_t, double> loads = LoadsOf(*inventory, settings_.UndrainedDevices(account));
  std::vector<wire::Device> candidates;
  for (const wire::Platform& platform : inventory->catalog.platforms()) {
    for (const wire::Device& device : platform.devices()) {
      if (loads.contains(device.id()))
        candidates.emplace_back(device).set_load(loads.at(device.id()));
    }
  }
  return candidates;
}

absl::StatusOr<wire::Catalog> Placement::CatalogFor(const Account& account, bool place) {
  RETURN_IF_ERROR(CheckUndrained(account));
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  if (inventory->devices.empty()) {
    std::vector<std::string> problems = inventory->card_problems;
    problems.append_range(inventory->problems);
    return absl::FailedPreconditionError(absl::StrJoin(problems, "; "));
  }
  const Quota quota = settings_.QuotaOf(account);
  wire::Catalog catalog;
  catalog.set_fingerprint(inventory->catalog.fingerprint());
  MutexLock lock(mutex_);
  const std::map<uint64_t, double> loads = LoadsOf(*inventory, settings_.UndrainedDevices(account));
  catalog.set_least_loaded(Choose(loads, place ? &account.tenant : nullptr));
  lock.Unlock();
  if (loads.empty())
    return absl::FailedPreconditionError(
        absl::StrCat("this ", account.kind(), " may use none of its devices"));
  for (const wire::Platform& platform : inventory->catalog.platforms()) {
    wire::Platform shown;
    *shown.mutable_info() = platform.info();
    for (const wire::Device& device : platform.devices()) {
      if (!loads.contains(device.id())) continue;
      wire::Device& own = *shown.add_devices() = device;
      own.set_load(loads.at(device.id()));
      LimitMemory(own, quota.memory);
      LimitFreeMemory(own, account);
    }
    if (!shown.devices().empty()) *catalog.add_platforms() = std::move(shown);
  }
  return catalog;
}

}  // namespace clutch::daemon

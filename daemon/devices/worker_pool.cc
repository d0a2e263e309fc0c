#include "daemon/devices/worker_pool.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

// Warming a worker takes the processor from the job that is just starting.
constexpr auto kReplacementDelay = 500ms;
constexpr auto kRetryDelay = 30s;
// How long after a tenant was last seen its warm worker may keep a card from sleeping.
constexpr auto kLongestWakefulWait = 10s;

}  // namespace

bool WorkerPool::IsUsable(const Slot& slot,
                          const std::shared_ptr<const Inventory>& inventory) const {
  return slot.worker && slot.inventory == inventory && slot.config == settings_.Get() &&
         slot.devices == settings_.UndrainedDevices(slot.tenant) &&
         !AwaitReadable(slot.worker->pidfd(), {}) &&
         slot.worker->has_disk_cache() == launcher_.CanCacheOnDisk();
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerPool::Take(
    const std::string& tenant, const std::shared_ptr<const Inventory>& inventory) {
  std::unique_ptr<WorkerProcess> worker;
  {
    const MutexLock lock(mutex_);
    const auto slot = std::ranges::find(slots_, tenant, &Slot::tenant);
    if (slot != slots_.end() && IsUsable(*slot, inventory)) worker = std::move(slot->worker);
  }
  Expect(tenant, kReplacementDelay);
  if (worker) return worker;
  return launcher_.Launch(inventory->SetupFor(settings_.UndrainedDevices(tenant)), tenant);
}

void WorkerPool::Expect(const std::string& tenant, std::chrono::milliseconds delay) {
  const MutexLock lock(mutex_);
  const auto slot = std::ranges::find(slots_, tenant, &Slot::tenant);
  if (slot == slots_.end()) {
    slots_.push_front({tenant});
  } else {
    slots_.splice(slots_.begin(), slots_, slot);
  }
  slots_.front().expected = Clock::now();
  slots_.front().due = Clock::now() + delay;
}

void WorkerPool::Clear() {
  const MutexLock lock(mutex_);
  slots_.clear();
}

void WorkerPool::Maintain() {
  // Starting a worker and waiting for one's end are slow, so those happen without the lock.
  std::vector<std::unique_ptr<WorkerProcess>> retired;
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  const std::shared_ptr<const Config> config = settings_.Get();
  std::vector<std::string> due;
  MutexLock lock(mutex_);
  for (; slots_.size() > config->warm_workers; slots_.pop_back())
    retired.push_back(std::move(slots_.back().worker));
  for (Slot& slot : slots_) {
    const bool wanted =
        !inventory->keeps_a_card_awake || Clock::now() < slot.expected + kLongestWakefulWait;
    if (wanted && IsUsable(slot, inventory)) continue;
    retired.push_back(std::move(slot.worker));
    if (!wanted) {
      slot.inventory.reset();
      continue;
    }
    const bool outdated =
        slot.inventory && (slot.inventory != inventory || slot.config != config ||
                           slot.devices != settings_.UndrainedDevices(slot.tenant));
    if ((Clock::now() < slot.due && !outdated) || inventory->devices.empty()) continue;
    slot = {slot.tenant, slot.expected, Clock::now() + kRetryDelay, nullptr, inventory, config};
    due.push_back(slot.tenant);
  }
  for (const std::string& tenant : due) {
    lock.Unlock();
    const uint64_t devices = settings_.UndrainedDevices(tenant);
    auto worker = launcher_.Launch(inventory->SetupFor(devices), tenant);
    lock.Lock();
    const auto slot = std::ranges::find(slots_, tenant, &Slot::tenant);
    slot->devices = devices;
    if (worker.ok()) slot->worker = *std::move(worker);
  }
}

}  // namespace clutch::daemon

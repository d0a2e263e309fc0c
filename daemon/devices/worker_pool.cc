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

bool WorkerPool::IsOutdated(const Slot& slot,
                            const std::shared_ptr<const Inventory>& inventory) const {
  return slot.inventory != inventory || slot.config != settings_.Get() ||
         slot.devices != settings_.UndrainedDevices(slot.account);
}

bool WorkerPool::IsUsable(const Slot& slot,
                          const std::shared_ptr<const Inventory>& inventory) const {
  return slot.worker && !IsOutdated(slot, inventory) && !AwaitReadable(slot.worker->pidfd(), {}) &&
         launcher_.HasCurrentCache(*slot.worker, slot.account.tenant);
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerPool::Take(
    const Account& account, const std::shared_ptr<const Inventory>& inventory) {
  std::unique_ptr<WorkerProcess> worker;
  {
    const MutexLock lock(mutex_);
    const auto slot = std::ranges::find(slots_, account.key(), &Slot::key);
    if (slot != slots_.end() && IsUsable(*slot, inventory)) worker = std::move(slot->worker);
  }
  Expect(account, kReplacementDelay);
  if (worker) return worker;
  return launcher_.Launch(inventory->SetupFor(settings_.UndrainedDevices(account)), account.tenant);
}

void WorkerPool::Expect(const Account& account, std::chrono::milliseconds delay) {
  const MutexLock lock(mutex_);
  const auto slot = std::ranges::find(slots_, account.key(), &Slot::key);
  if (slot == slots_.end()) {
    slots_.emplace_front();
  } else {
    slots_.splice(slots_.begin(), slots_, slot);
  }
  slots_.front().account = account;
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
  std::vector<Account> due;
  MutexLock lock(mutex_);
  for (; slots_.size() > config->warm_workers; slots_.pop_back())
    retired.push_back(std::move(slots_.back().worker));
  for (Slot& slot : slots_) {
    const bool wanted =
        !inventory->keeps_a_card_awake || Clock::now() < slot.expected + kLongestWakefulWait;
    if (wanted && IsUsable(slot, inventory)) continue;
    // It repeats recent builds, so it may be the first to meet a damaged cache.
    if (slot.worker && AwaitReadable(slot.worker->pidfd(), {}) && slot.worker->crashed())
      NoteCrash(*slot.worker, slot.account);
    retired.push_back(std::move(slot.worker));
    if (!wanted) {
      slot.inventory.reset();
      continue;
    }
    const bool outdated = slot.inventory && IsOutdated(slot, inventory);
    if ((Clock::now() < slot.due && !outdated) || inventory->devices.empty()) continue;
    slot = {slot.account, slot.expected, Clock::now() + kRetryDelay, nullptr, inventory, config};
    due.push_back(slot.account);
  }
  for (const Account& account : due) {
    lock.Unlock();
    const uint64_t devices = settings_.UndrainedDevices(account);
    auto worker = launcher_.Launch(inventory->SetupFor(devices), account.tenant);
    lock.Lock();
    const auto slot = std::ranges::find(slots_, account.key(), &Slot::key);
    slot->devices = devices;
    if (worker.ok()) slot->worker = *std::move(worker);
  }
}

}  // namespace clutch::daemon

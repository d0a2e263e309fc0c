#include "daemon/jobs/waiting_line.h"

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{50};
// Each holds one of the tenant's calls, and its jobs need the rest.
constexpr int kMaxEntriesOfTenant = 384;
constexpr std::chrono::seconds kTimeToCallAgain{5};

bool CouldServe(const ServedDevice& device, const Quota& quota, uint64_t bytes) {
  return (quota.devices & worker::BitOf(device.summary.id())) && bytes <= device.capacity;
}

}  // namespace

// What jobs and reservations hold, and what earlier entries still wait for.
struct WaitingLine::Room {
  void Charge(const Account& account, uint64_t bytes) {
    for (const Account& payer : account.Payers()) by_account[payer.key()] += bytes;
  }

  std::map<uint64_t, uint64_t> by_device;
  std::map<std::string, uint64_t> by_account;
  uint64_t awaited_devices = 0;
  std::set<std::string> waiting_accounts;
};

absl::Status WaitingLine::CheckPossible(const Entry& entry, const Inventory& inventory) const {
  const Quota quota = settings_.QuotaOf(entry.caller);
  const uint64_t bytes = entry.request.memory_bytes();
  const auto& named = entry.request.devices();
  const auto could_serve = [&](const ServedDevice& device) {
    return CouldServe(device, quota, bytes);
  };
  const std::string lacking =
      "that this tenant may use" + (bytes != 0 ? " and that has " + FormatSize(bytes) : "");
  if (!jobs_.admitting()) return absl::UnavailableError("the daemon is shutting down");
  if (quota.jobs == 0 || settings_.Get()->max_jobs == 0)
    return absl::ResourceExhaustedError("the limit on jobs is 0");
  if (named.empty() && std::ranges::none_of(inventory.devices, could_serve))
    return absl::NotFoundError("there is no device " + lacking);
  for (const uint64_t id : named) {
    if (const ServedDevice* device = inventory.Find(id); device == nullptr || !could_serve(*device))
      return absl::NotFoundError(absl::StrCat("there is no device ", id, " ", lacking));
  }
  if (quota.memory && bytes * std::max(named.size(), 1) > *quota.memory)
    return absl::ResourceExhaustedError("that is more memory than the " + entry.caller.kind() +
                                        "'s quota of " + FormatSize(*quota.memory));
  return absl::OkStatus();
}

WaitingLine::Room WaitingLine::MeasureRoom(const Inventory& inventory) const {
  Room room;
  std::map<std::pair<std::string, uint64_t>, uint64_t> by_reservation;
  for (const auto& job : jobs_.All()) room.Charge(job->terms.caller, job->ShownBytes());
  for (const auto& job : jobs_.Running()) {
    for (const ServedDevice& device : inventory.devices) {
      const uint64_t id = device.summary.id();
      if (!job->Uses(id)) continue;
      const uint64_t bytes = std::min(job->BytesFor(id), device.capacity);
      room.by_device[id] += bytes;
      by_reservation[{job->terms.reservation, id}] += bytes;
    }
  }
  for (const Entry& entry : entries_) {
    for (const uint64_t id : entry.reply.devices()) {
      const uint64_t asked = entry.request.memory_bytes();
      const uint64_t unused =
          asked - std::min(asked, by_reservation[{entry.reply.reservation(), id}]);
      room.by_device[id] += unused;
      room.Charge(entry.caller, unused);
    }
  }
  return room;
}

// What holds back one tenant holds back no other. A device's memory goes to those who came first.
void WaitingLine::Serve(Entry& entry, const Inventory& inventory, Room& room) {
  const std::string& tenant = entry.caller.tenant;
  const Quota quota = settings_.QuotaOf(entry.caller);
  const uint64_t bytes = entry.request.memory_bytes();
  const auto& named = entry.request.devices();
  const uint64_t total = bytes * std::max(named.size(), 1);
  const auto would_exceed = [&](const Account& payer) {
    return room.by_account[payer.key()] + total >
           settings_.QuotaOf(payer).memory.value_or(UINT64_MAX);
  };
  if (!room.waiting_accounts.insert(entry.caller.key()).second ||
      (bytes != 0 && std::ranges::any_of(entry.caller.Payers(), would_exceed)))
    return;
  uint64_t wanted = 0;
  uint64_t free = 0;
  uint64_t cpus = 0;
  for (const ServedDevice& device : inventory.devices) {
    const uint64_t id = device.summary.id();
    const uint64_t bit = worker::BitOf(id);
    if (!CouldServe(device, quota, bytes) || !(named.empty() || std::ranges::contains(named, id)))
      continue;
    wanted |= bit;
    if (device.is_cpu) cpus |= bit;
    if (bytes == 0 ||
        (!(room.awaited_devices & bit) && room.by_device[id] + bytes <= device.capacity))
      free |= bit;
  }
  // Whoever waits for any device would rather wait for a GPU.
  if (named.empty() && wanted != cpus) wanted &= ~cpus;
  free &= wanted & ~settings_.drained_devices;
  JobTable::Slot slot = jobs_.TakeSlot(tenant);
  if (!slot) return;
  if (named.empty() ? free == 0 : free != wanted) {
    room.awaited_devices |= wanted;
    return;
  }
  entry.slot = std::move(slot);
  entry.reply.clear_position();
  entry.reply.set_reservation(absl::BytesToHexString(NewTicket()));
  *entry.reply.mutable_devices() = named;
  if (named.empty()) entry.reply.add_devices(placement_.Place(tenant, free));
  for (const uint64_t id : entry.reply.devices()) room.by_device[id] += bytes;
  room.Charge(entry.caller, total);
  room.waiting_accounts.erase(entry.caller.key());
}

void WaitingLine::Advance() {
  advanced_ = Job::Clock::now();
  std::erase_if(entries_, [now = advanced_](const Entry& entry) {
    return entry.expires.value_or(now) < now;
  });
  if (std::ranges::all_of(entries_, [](const Entry& entry) { return entry.slot != nullptr; }))
    return;
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  Room room = MeasureRoom(*inventory);
  uint32_t position = 0;
  for (Entry& entry : entries_) {
    if (entry.slot) continue;
    entry.failure.Update(CheckPossible(entry, *inventory));
    if (!entry.failure.ok()) continue;
    Serve(entry, *inventory, room);
    if (!entry.slot) entry.reply.set_position(++position);
  }
}

absl::StatusOr<std::list<WaitingLine::Entry>::iterator> WaitingLine::Join(
    const Caller& caller, const wire::WaitRequest& request) {
  if (request.id() != 0) {
    const auto entry = std::ranges::find(entries_, request.id(), &Entry::id);
    if (entry == entries_.end() || !entry->expires || entry->caller.key() != caller.key())
      return absl::NotFoundError("the daemon has stopped, and its queue with it");
    entry->expires.reset();
    return entry;
  }
  if (std::cmp_greater(request.devices_size(), worker::kMaxDevices))
    return absl::InvalidArgumentError("no daemon has that many devices");
  if (std::ranges::count(entries_, caller.tenant, [](const Entry& entry) {
        return entry.caller.tenant;
      }) >= kMaxEntriesOfTenant)
    return absl::ResourceExhaustedError(
        absl::StrCat("a tenant can have ", kMaxEntriesOfTenant, " programs under --wait"));
  const auto entry = entries_.insert(entries_.end(), {jobs_.NewId(), caller, request});
  entry->reply.set_id(entry->id);
  return entry;
}

absl::Status WaitingLine::Wait(const Caller& caller, const wire::WaitRequest& request,
                               const std::function<bool(const wire::WaitReply&)>& tell) {
  MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const auto entry, Join(caller, request));
  const absl::Cleanup leave = [&]() REQUIRES_LOCK(mutex_) { entries_.erase(entry); };
  Advance();
  for (bool stays = true; stays && entry->failure.ok() && jobs_.admitting();) {
    const wire::WaitReply reply = entry->reply;
    lock.Unlock();
    stays = tell(reply);
    if (stays) std::this_thread::sleep_for(kLookPeriod);
    lock.Lock();
    if (Job::Clock::now() - advanced_ >= kLookPeriod) Advance();
  }
  return jobs_.admitting() ? entry->failure : absl::UnavailableError("the daemon is shutting down");
}

JobTable::Slot WaitingLine::SlotFor(const Caller& caller, const std::string& reservation) {
  MutexLock lock(mutex_);
  Advance();
  // The program's previous job may be on its way out.
  const auto is_leaving = [&](const auto& job) {
    return job->terms.reservation == reservation && job->ending();
  };
  for (const auto deadline = Job::Clock::now() + std::chrono::seconds(2);
       Job::Clock::now() < deadline;) {
    const auto entry = std::ranges::find_if(entries_, [&](const Entry& one) {
      return one.slot && one.caller.key() == caller.key() && one.reply.reservation() == reservation;
    });
    if (entry == entries_.end()) break;
    const bool leaving = std::ranges::any_of(jobs_.All(), is_leaving);
    if (entry->slot.use_count() == 1) return entry->slot;
    if (!leaving) break;
    lock.Unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    lock.Lock();
  }
  return nullptr;
}

std::vector<wire::JobSummary> WaitingLine::List(const Caller& caller) const {
  const MutexLock lock(mutex_);
  std::vector<wire::JobSummary> listed;
  for (const Entry& entry : entries_) {
    if (entry.slot || !entry.failure.ok() || !caller.MaySee(entry.caller)) continue;
    wire::JobSummary& summary = listed.emplace_back(SummaryOf(entry.id, entry.caller));
    summary.set_command(ShownCommand(entry.request.command().substr(0, 1024)));
    *summary.mutable_devices() = entry.request.devices();
    summary.set_state("queued");
    summary.set_queue_position(entry.reply.position());
    summary.set_memory_bytes(entry.request.memory_bytes());
    summary.set_age_seconds(Seconds(Job::Clock::now() - entry.since));
    summary.set_waited_seconds(summary.age_seconds());
  }
  return listed;
}

int WaitingLine::Dismiss(const std::function<bool(uint64_t, const Caller&)>& matches,
                         const std::string& reason) {
  const MutexLock lock(mutex_);
  int dismissed = 0;
  for (Entry& entry : entries_) {
    if (!matches(entry.id, entry.caller)) continue;
    entry.failure.Update(absl::AbortedError(reason));
    ++dismissed;
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.expires && !entry.failure.ok(); });
  return dismissed;
}

void WaitingLine::Bequeath(wire::Handover& to) const {
  MutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (!entry.failure.ok()) continue;
    wire::Handover::Waiter& waiter = *to.add_waiters();
    *waiter.mutable_caller() = Saved(entry.caller);
    *waiter.mutable_request() = entry.request;
    *waiter.mutable_reply() = entry.reply;
    waiter.set_waited_ms((Job::Clock::now() - entry.since) / std::chrono::milliseconds(1));
  }
  // So that nobody is served after this.
  lock.release();
}

std::map<std::string, JobTable::Slot> WaitingLine::Inherit(const wire::Handover& from) {
  std::map<std::string, JobTable::Slot> reserved;
  const MutexLock lock(mutex_);
  for (const wire::Handover::Waiter& waiter : from.waiters()) {
    Entry& entry =
        entries_.emplace_back(waiter.reply().id(), Restored(waiter.caller()), waiter.request());
    settings_.NoteGroups(entry.caller.tenant, entry.caller.groups);
    entry.since -= std::chrono::milliseconds(waiter.waited_ms());
    entry.reply = waiter.reply();
    entry.expires = Job::Clock::now() + kTimeToCallAgain;
    if (!entry.reply.reservation().empty())
      reserved[entry.reply.reservation()] = entry.slot =
          jobs_.Readmit(entry.caller.tenant, entry.id);
  }
  return reserved;
}

}  // namespace clutch::daemon

#include "daemon/policy/rationing.h"

#include <ranges>

#include "daemon/config/log.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

constexpr uint64_t kHostMeasuredEveryNs = 50'000'000;

// No claim counts for more than could be true.
Occupant ReadOccupant(const RunningJob& job, const ServedDevice& device, bool anyone_asks) {
  const uint64_t id = device.summary.id();
  const worker::StatusPage& page = job.status();
  const uint64_t ask = page.ask.number;
  const worker::DeviceStatus& status = page.by_device[id - 1];
  const uint64_t most = std::min(job.HeldBytes(), device.capacity);
  Occupant occupant = {.job = job.serial,
                       .resident = std::min<uint64_t>(status.resident_bytes, most),
                       .active_at = static_cast<double>(job.active_ns) / 1e9};
  const bool ending = anyone_asks && job.ending();
  // What an ending job has on the host makes room too.
  occupant.releasing =
      ending ? device.capacity : std::min<uint64_t>(page.spare_bytes, occupant.resident);
  if (ending) return occupant;
  occupant.movable = std::min<uint64_t>(status.movable_bytes, occupant.resident);
  occupant.swapped = std::min<uint64_t>(status.swapped_bytes, most);
  occupant.largest = std::min<uint64_t>(status.largest_bytes, occupant.movable + occupant.swapped);
  if (ask == 0 || page.ask.device_id != id) return occupant;
  constexpr uint64_t kBeyondAnyDevice = uint64_t{1} << 48;
  occupant.ask = {ask, std::min<uint64_t>(page.ask.wanted_bytes, kBeyondAnyDevice),
                  page.ask.least_bytes, page.ask.for_fixed, page.ask.driver_refused};
  return occupant;
}

// Returns whether its worker should look.
bool WriteDecision(const Occupant& occupant, uint64_t device_id, const RunningJob& job) {
  worker::StatusPage& page = job.status();
  worker::DeviceStatus& status = page.by_device[device_id - 1];
  const uint64_t bit = worker::BitOf(device_id);
  const bool raised = status.allowance_bytes.exchange(occupant.allowance) < occupant.allowance;
  const bool moved =
      occupant.limit && status.limit_bytes.exchange(*occupant.limit) != *occupant.limit;
  const uint64_t before =
      occupant.limit ? page.evicting_devices.fetch_or(bit) : page.evicting_devices.fetch_and(~bit);
  bool news = moved || ((before & bit) != 0) != occupant.limit.has_value();
  if (occupant.ask.number == 0) return news;
  news |= page.reviewed_ask.exchange(occupant.ask.number) != occupant.ask.number || raised;
  if (occupant.refusal.empty()) return news;
  wire::ToWorker message;
  message.mutable_refusal()->set_ask(occupant.ask.number);
  message.mutable_refusal()->set_cause(absl::StrCat(
      "device ", device_id, " has no room for ",
      FormatSize(occupant.ask.wanted - occupant.resident), " more of memory: ", occupant.refusal));
  Refused(absl::StrCat("job ", job.terms.id, " of ", job.terms.caller.tenant),
          absl::ResourceExhaustedError(message.refusal().cause()))
      .IgnoreError();
  job.worker().Send(message).IgnoreError();
  return false;
}

}  // namespace

uint64_t Rationing::SwapLeftFor(uint64_t device_id, const Config& config) const {
  uint64_t left = config.swap.value_or(host_.total_bytes / 2);
  for (const auto& [id, room] : rooms_) {
    if (id != device_id) left -= std::min(left, room.commitment());
  }
  return left;
}

bool Rationing::Review(const RunningJobs& jobs, const std::map<uint64_t, DeviceUsers>& by_device,
                       const Config& config, uint64_t now_ns) {
  if (now_ns - measured_ns_ >= kHostMeasuredEveryNs) {
    measured_ns_ = now_ns;
    host_ = MeasureHostMemory();
  }
  std::erase_if(rooms_, [&](const auto& entry) { return !by_device.contains(entry.first); });
  const bool anyone_asks =
      std::ranges::any_of(jobs, [](const auto& job) { return job->status().ask.number != 0; });
  for (const auto& [id, users] : by_device) {
    std::vector<Occupant> occupants;
    occupants.reserve(users.jobs.size());
    for (const RunningJob* job : users.jobs)
      occupants.push_back(ReadOccupant(*job, *users.device, anyone_asks));
    rooms_[id].Review(occupants,
                      {users.device->capacity, users.device->discrete(), SwapLeftFor(id, config),
                       host_.spare_bytes(), Seconds(config.swap_turn)},
                      static_cast<double>(now_ns) / 1e9);
    for (const auto& [job, occupant] : std::views::zip(users.jobs, occupants)) {
      if (WriteDecision(occupant, id, *job)) job->worker().Wake();
    }
  }
  return anyone_asks;
}

}  // namespace clutch::daemon

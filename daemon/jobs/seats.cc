#include "daemon/jobs/seats.h"

#include "absl/strings/str_join.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::daemon {
namespace {

absl::StatusOr<uint64_t> FirstThatFits(const wire::Seat& seat,
                                       std::span<const wire::Device> candidates,
                                       const Reseating& how) {
  absl::Status refusal;
  for (const wire::Device& device : candidates) {
    if (seat.used() && how.device != 0 && device.id() != how.device) continue;
    const absl::Status fits = CheckStandsIn(
        seat.seen(), device, device.id() == seat.device() ? how.match : Match::kSameModel);
    if (fits.ok()) return device.id();
    refusal.Update(absl::FailedPreconditionError(
        absl::StrCat("device ", device.id(), " differs: ", fits.message())));
  }
  return refusal.ok() ? absl::FailedPreconditionError("no device is free to take it") : refusal;
}

}  // namespace

void LimitMemory(wire::Device& device, std::optional<uint64_t> quota) {
  if (!quota) return;
  InfoMap info(device.info());
  for (const cl_uint name : {CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                             CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE})
    info.Replace(name, std::min(info.Get<cl_ulong>(name), *quota));
  *device.mutable_info() = {info.begin(), info.end()};
}

Seats SeatsOf(const Job& job) {
  Seats seats = job.seats();
  const std::shared_ptr<RunningJob> running = job.running();
  if (!running) return seats;
  if (seats.empty()) {
    for (const wire::Platform& platform : running->inventory->catalog.platforms()) {
      for (const wire::Device& device : platform.devices()) {
        wire::Seat& seat = *seats.Add();
        LimitMemory(*seat.mutable_seen() = device, job.terms.first_memory_quota);
        seat.set_device(device.id());
      }
    }
  }
  for (wire::Seat& seat : seats) seat.set_used(seat.device() != 0 && running->Uses(seat.device()));
  return seats;
}

absl::StatusOr<Seats> Reseat(Seats seats, std::vector<wire::Device> candidates,
                             const Reseating& how) {
  // Seats that are used and share a device stay together. Others stay apart where they can, since
  // one context may name them all.
  std::map<uint64_t, uint64_t> successors;
  for (const bool used : {true, false}) {
    auto taken = successors | std::views::values | std::ranges::to<std::set>();
    const std::set<uint64_t> in_use = taken;
    for (const wire::Seat& seat : seats) {
      if (how.stays && seat.used() == used) taken.insert(seat.device());
    }
    for (wire::Seat& seat : seats) {
      if (seat.used() != used) continue;
      const uint64_t before = seat.device();
      const uint64_t own = how.stays && !in_use.contains(before) ? before : 0;
      const uint64_t preferred = used && successors.contains(before) ? successors[before] : own;
      std::ranges::sort(candidates, {}, [&](const wire::Device& device) {
        return std::tuple(device.id() != preferred, taken.contains(device.id()), device.load(),
                          device.id());
      });
      const absl::StatusOr<uint64_t> chosen = FirstThatFits(seat, candidates, how);
      if (used) RETURN_IF_ERROR(chosen.status());
      seat.set_device(chosen.value_or(0));
      taken.insert(seat.device());
      if (used) successors[before] = seat.device();
    }
  }
  return seats;
}

std::string NameUsedDevices(const Seats& seats) {
  std::set<uint64_t> ids;
  for (const wire::Seat& seat : seats) {
    if (seat.used()) ids.insert(seat.device());
  }
  return (ids.size() == 1 ? "device " : "devices ") + absl::StrJoin(ids, " and ");
}

}  // namespace clutch::daemon

#include "daemon/jobs/seats.h"

#include "absl/strings/str_join.h"
#include "gpu-backend/opencl/driver.h"

namespace clutch::daemon {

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
  // Seats that share a device stay together, and others stay apart, where that can be.
  std::map<uint64_t, uint64_t> successors;
  std::set<uint64_t> taken;
  for (const wire::Seat& seat : seats) {
    if (how.stays && seat.used()) taken.insert(seat.device());
  }
  for (const bool used : {true, false}) {
    for (wire::Seat& seat : seats) {
      if (seat.used() != used) continue;
      const uint64_t before = seat.device();
      const uint64_t preferred = successors.contains(before) ? successors[before]
                                 : how.stays                 ? before
                                                             : 0;
      std::ranges::sort(candidates, {}, [&](const wire::Device& device) {
        return std::tuple(device.id() != preferred, taken.contains(device.id()), device.load(),
                          device.id());
      });
      absl::Status refusal;
      const auto chosen = std::ranges::find_if(candidates, [&](const wire::Device& device) {
        if (used && how.device != 0 && device.id() != how.device) return false;
        const absl::Status fits = CheckStandsIn(
            seat.seen(), device, device.id() == before ? how.match : Match::kSameModel);
        if (!fits.ok())
          refusal.Update(absl::FailedPreconditionError(
              absl::StrCat("device ", device.id(), " differs: ", fits.message())));
        return fits.ok();
      });
      seat.set_device(chosen != candidates.end() ? chosen->id() : 0);
      if (used && seat.device() == 0)
        return refusal.ok() ? absl::FailedPreconditionError("no device is free to take it")
                            : refusal;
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

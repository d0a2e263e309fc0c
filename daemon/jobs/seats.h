// Which device serves for each of those that a job's program knows.
#pragma once

#include "daemon/jobs/device_match.h"
#include "daemon/jobs/job.h"

namespace clutch::daemon {

// Makes it as a tenant with that quota sees it.
void LimitMemory(wire::Device& device, std::optional<uint64_t> quota);

// As they are now.
Seats SeatsOf(const Job& job);

struct Reseating {
  Match match = Match::kSameModel;
  // The seats' devices are this daemon's, and are kept where they can be.
  bool stays = true;
  // If set, all seats that are used go there.
  uint64_t device = 0;
};

// Fails, with the difference, if a seat that is used gets no device.
absl::StatusOr<Seats> Reseat(Seats seats, std::vector<wire::Device> candidates,
                             const Reseating& how);

// "device 2", or "devices 2 and 3".
std::string NameUsedDevices(const Seats& seats);

}  // namespace clutch::daemon

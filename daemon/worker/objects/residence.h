// What a job's objects take of each device's memory, as the status page shows it.
#pragma once

#include "daemon/worker/abi/status_page.h"
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

// What a creation needs of a device.
struct Claim {
  // Its bit.
  uint64_t device = 0;
  uint64_t bytes = 0;
  bool movable = false;
  // The allowance had room, so any lack of it is the driver's.
  bool allowed = false;
};

DeviceStatus& StatusOf(StatusPage& page, uint64_t device_bit);

// An object's entry in a device's figures, for as long as it lives.
class Residence {
 public:
  enum class State { kFixed, kMovable, kSwapped };

  // Null for an object that takes none of one device's memory. Sets `claim`, and fails if the
  // daemon must be asked first.
  static absl::StatusOr<std::shared_ptr<Residence>> Take(const Memory& memory, StatusPage& page,
                                                         std::optional<Claim>& claim);

  Residence(DeviceStatus& status, uint64_t bytes, State state);
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;
  ~Residence();

  uint64_t bytes() const { return bytes_; }
  State state() const { return state_; }
  void Set(State state);

 private:
  // With -1, takes it out.
  void Count(State state, uint64_t sign);

  DeviceStatus& status_;
  const uint64_t bytes_;
  State state_;
};

}  // namespace clutch::worker

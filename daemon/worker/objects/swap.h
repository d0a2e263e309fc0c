// Moves the job's memory to the host when the daemon needs the room, and asks for room when the job
// does: for a new object, or for all that is on the host, as soon as a command is waiting.
#pragma once

#include "daemon/worker/objects/residence.h"
#include "daemon/worker/objects/spare_memory.h"

namespace clutch::worker {

class Swap {
 public:
  Swap(const Objects& objects, SpareMemory& spares, DaemonLink& daemon)
      : objects_(objects), spares_(spares), daemon_(daemon), page_(daemon.status()) {}

  // Whether Step() may have anything to do.
  bool active() const {
    return (page_.evicting_devices | page_.swapping_devices | away_) != 0 ||
           page_.ask.number != 0 || claim_;
  }
  // Moves a batch if it can, and returns whether it did. Commands are waiting for the `needed`
  // devices.
  bool Step(uint64_t needed);

  // Between these two, Step() works towards a verdict on the claim.
  void Want(const Claim& claim);
  void EndWant();
  const std::optional<absl::Status>& verdict() const { return verdict_; }
  void OnRefusal(const wire::Refusal& refusal);

 private:
  bool Shrink(uint64_t device);
  bool Return(uint64_t device);
  // Whether the device has room for at least `least` more bytes. If not, asks.
  bool HasRoom(uint64_t device, uint64_t wanted, uint64_t least, bool for_fixed);
  void EndAsk();
  void Refuse(uint64_t device, const absl::Status& cause);

  const Objects& objects_;
  SpareMemory& spares_;
  DaemonLink& daemon_;
  StatusPage& page_;

  std::optional<Claim> claim_;
  std::optional<absl::Status> verdict_;
  // Devices with objects on the host, and those where they cannot return for now.
  uint64_t away_ = 0;
  uint64_t refused_ = 0;
  uint64_t asks_ = 0;
  bool driver_refused_ = false;
  // In a row.
  int failures_ = 0;
};

}  // namespace clutch::worker

#include "daemon/worker/objects/swap.h"

#include <bit>

#include "daemon/worker/objects/eviction.h"

namespace clutch::worker {
namespace {

// Between batches the daemon hears of progress, and the other job can start on its half.
constexpr uint64_t kBatchBytes = uint64_t{2} << 30;
constexpr int kMaxFailures = 4;

uint64_t LowestOf(uint64_t devices) { return devices & -devices; }

// As many of them as fit, which are taken out.
std::vector<Memory*> TakeUpTo(std::vector<Memory*>& objects, uint64_t& bytes) {
  std::vector<Memory*> taken;
  uint64_t batch = 0;
  std::erase_if(objects, [&](Memory* memory) {
    if (memory->residence->bytes() > bytes || batch >= kBatchBytes) return false;
    bytes -= memory->residence->bytes();
    batch += memory->residence->bytes();
    taken.push_back(memory);
    return true;
  });
  return taken;
}

}  // namespace

bool Swap::Step(uint64_t needed) {
  uint64_t shrinking = 0;
  for (uint64_t left = page_.evicting_devices | std::exchange(away_, 0); left != 0;
       left &= left - 1) {
    const uint64_t device = LowestOf(left);
    const DeviceStatus& status = StatusOf(page_, device);
    if (status.swapped_bytes != 0) away_ |= device;
    if ((page_.evicting_devices & device) && status.resident_bytes > status.limit_bytes &&
        status.movable_bytes != 0)
      shrinking |= device;
  }
  refused_ &= needed;
  page_.swapping_devices = shrinking | (away_ & ~refused_);
  if (const uint64_t ready = shrinking & ~page_.busy_devices) return Shrink(LowestOf(ready));

  const uint64_t device =
      claim_ && !verdict_ ? claim_->device : LowestOf(needed & away_ & ~refused_);
  if (device == 0 && !claim_) EndAsk();
  if (device == 0 || (shrinking & device)) return false;
  if (away_ & device) return Return(device);
  if (!HasRoom(device, claim_->bytes, claim_->bytes, !claim_->movable)) return false;
  verdict_ = absl::OkStatus();
  return true;
}

bool Swap::Shrink(uint64_t device) {
  const DeviceStatus& status = StatusOf(page_, device);
  if (!spares_.DropAll()) {
    std::vector<Memory*> rest = MovableObjects(objects_, device, false);
    uint64_t excess =
        status.resident_bytes - std::min<uint64_t>(status.resident_bytes, status.limit_bytes);
    std::vector<Memory*> batch = TakeUpTo(rest, excess);
    if (batch.empty() && excess != 0 && !rest.empty()) batch.push_back(rest.back());
    if (batch.empty()) return false;
    // An ask for a new object becomes one to return, which the old one's refusal must not hit.
    if (!(away_ & device)) EndAsk();
    away_ |= device;
    failures_ = Evict(batch, objects_).ok() ? 0 : failures_ + 1;
    if (failures_ >= kMaxFailures) {
      failures_ = 0;
      for (const Memory* memory : batch) {
        if (!memory->swapped) memory->residence->Set(Residence::State::kFixed);
      }
    }
  }
  daemon_.Wake();
  return true;
}

bool Swap::Return(uint64_t device) {
  const DeviceStatus& status = StatusOf(page_, device);
  std::vector<Memory*> rest = MovableObjects(objects_, device, true);
  if (rest.empty() ||
      !HasRoom(device, status.swapped_bytes, rest.back()->residence->bytes(), false))
    return false;
  uint64_t room =
      status.allowance_bytes - std::min<uint64_t>(status.allowance_bytes, status.resident_bytes);
  const absl::Status restored = Restore(TakeUpTo(rest, room), objects_);
  failures_ = restored.ok() ? 0 : failures_ + 1;
  if (failures_ >= kMaxFailures) {
    Refuse(device, restored);
  } else if (gpu::ClCode(restored) == CL_MEM_OBJECT_ALLOCATION_FAILURE) {
    EndAsk();
    driver_refused_ = true;
  } else if (status.swapped_bytes == 0) {
    EndAsk();
  }
  daemon_.Wake();
  return true;
}

bool Swap::HasRoom(uint64_t device, uint64_t wanted, uint64_t least, bool for_fixed) {
  const DeviceStatus& status = StatusOf(page_, device);
  RoomAsk& ask = page_.ask;
  const uint64_t id = std::bit_width(device);
  if (ask.device_id != id) EndAsk();
  const bool is_new = ask.number == 0;
  ask.device_id = id;
  ask.for_fixed = for_fixed;
  ask.wanted_bytes = status.resident_bytes + wanted;
  const uint64_t enough = status.resident_bytes + least;
  const bool changed = ask.least_bytes.exchange(enough) != enough;
  if (is_new) {
    ask.driver_refused = std::exchange(driver_refused_, false);
    ask.number = ++asks_;
  }
  if (is_new || changed) daemon_.Wake();
  return page_.reviewed_ask == asks_ && status.allowance_bytes >= enough;
}

void Swap::EndAsk() {
  if (page_.ask.number.exchange(0) != 0) daemon_.Wake();
}

void Swap::Want(const Claim& claim) {
  EndAsk();
  claim_ = claim;
  verdict_.reset();
  driver_refused_ = claim.allowed;
}

void Swap::EndWant() {
  if (std::exchange(claim_, std::nullopt)) EndAsk();
}

void Swap::OnRefusal(const wire::Refusal& refusal) {
  if (refusal.ask() != page_.ask.number || refusal.ask() == 0) return;
  Refuse(BitOf(1 + (page_.ask.device_id - 1) % kMaxDevices),
         gpu::ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE, refusal.cause()));
}

void Swap::Refuse(uint64_t device, const absl::Status& cause) {
  failures_ = 0;
  EndAsk();
  if (claim_) verdict_ = cause;
  refused_ |= away_ & device;
  if (refused_ & device)
    objects_.ForEach<Context>([&](uint64_t, Context& context) { context.swap_refusal = cause; });
}

}  // namespace clutch::worker

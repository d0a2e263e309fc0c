#include "daemon/worker/objects/residence.h"

#include <algorithm>
#include <bit>

namespace clutch::worker {

DeviceStatus& StatusOf(StatusPage& page, uint64_t device_bit) {
  return page.by_device[std::countr_zero(device_bit)];
}

absl::StatusOr<std::shared_ptr<Residence>> Residence::Take(const Memory& memory, StatusPage& page,
                                                           std::optional<Claim>& claim) {
  const auto& devices = memory.context->devices;
  const Device& device = *devices.front();
  // The driver alone knows on which of several devices an object is.
  if (std::ranges::any_of(devices, [&](const auto& other) { return other->bit != device.bit; }))
    return nullptr;
  const cl_mem_flags flags =
      std::visit([](const auto& record) { return record.flags(); }, memory.record);
  // Such pages are the program's already, or are not the device's.
  if (memory.host != nullptr && (device.discrete || (flags & CL_MEM_USE_HOST_PTR))) return nullptr;

  // Kernels find shared virtual memory by its address, and nothing reads a pipe.
  const std::string_view kind = memory.kind;
  const bool movable = device.discrete && kind != "svm" && kind != "pipe";
  DeviceStatus& status = StatusOf(page, device.bit);
  const bool allowed =
      !page.rationed ||
      (status.swapped_bytes == 0 && status.resident_bytes + memory.bytes <= status.allowance_bytes);
  if (device.discrete || !allowed) claim = {device.bit, memory.bytes, movable, allowed};
  if (!allowed)
    return gpu::ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE, "the device has no room for more memory");
  return std::make_shared<Residence>(status, memory.bytes,
                                     movable ? State::kMovable : State::kFixed);
}

Residence::Residence(DeviceStatus& status, uint64_t bytes, State state)
    : status_(status), bytes_(bytes), state_(state) {
  if (state != State::kFixed && bytes > status.largest_bytes) status.largest_bytes = bytes;
  Count(state, 1);
}

Residence::~Residence() {
  Count(state_, -1);
  if (status_.movable_bytes + status_.swapped_bytes == 0) status_.largest_bytes = 0;
}

void Residence::Set(State state) {
  // The daemon may see it twice for a moment, but never miss it.
  Count(state, 1);
  Count(std::exchange(state_, state), -1);
}

void Residence::Count(State state, uint64_t sign) {
  (state == State::kSwapped ? status_.swapped_bytes : status_.resident_bytes) += sign * bytes_;
  if (state == State::kMovable) status_.movable_bytes += sign * bytes_;
}

}  // namespace clutch::worker

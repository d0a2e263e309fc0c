#include "client/schedule/lane.h"

#include "client/schedule/command.h"

namespace clutch::client {

wire::Call Lane::Create(const Device& device, bool profiling, uint64_t sibling) {
  wire::Call call;
  wire::CreateLane& create = Introduce(call.mutable_create_lane());
  create.set_device(device.id);
  create.set_profiling(profiling);
  create.set_sibling(sibling);
  scheduler_.lanes[id] = this;
  return call;
}

bool Lane::Retire(const wire::Progress& progress, std::span<const char> payload) {
  if (progress.serial() <= completed_ || progress.serial() > last_serial() || progress.error() > 0)
    return false;
  bool sound = true;
  while (completed_ < progress.serial()) {
    PendingRequest pending = std::move(pending_.front());
    pending_.pop_front();
    Command& command = *pending.command;
    sound &=
        ++completed_ == progress.serial()
            ? command.RetireRequest(std::move(pending), progress, payload)
            : command.RetireRequest(std::move(pending), wire::Progress::default_instance(), {});
  }
  return sound;
}

void Lane::FailAll(cl_int error) {
  wire::Progress failure;
  failure.set_error(error);
  while (!pending_.empty()) {
    failure.set_serial(completed_ + 1);
    Retire(failure, {});
  }
}

}  // namespace clutch::client

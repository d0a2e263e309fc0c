#include "daemon/worker/execution/slow_calls.h"

#include "absl/cleanup/cleanup.h"

namespace clutch::worker {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{20};

}  // namespace

absl::Status SlowCalls::Make(absl::FunctionRef<absl::Status()> call) {
  if (!status_.has_timeout.load(std::memory_order_relaxed)) return call();
  status_.in_driver_call.store(true, std::memory_order_relaxed);
  const absl::Cleanup returned = [this] {
    status_.in_driver_call.store(false, std::memory_order_relaxed);
  };
  if (lanes_.empty()) return call();
  MutexLock lock(mutex_);
  ++calls_;
  in_call_ = true;
  ended_ = 0;
  if (!std::exchange(watching_, true)) watcher_.Post([this] { Watch(); });
  lock.Unlock();
  absl::Status result = call();
  lock.Lock();
  in_call_ = false;
  return result;
}

void SlowCalls::Watch() {
  MutexLock lock(mutex_);
  while (watching_) {
    const uint64_t seen = calls_;
    lock.Unlock();
    std::this_thread::sleep_for(kLookPeriod);
    lock.Lock();
    if (calls_ != seen) continue;
    if (in_call_) Look();
    watching_ = in_call_;
  }
}

void SlowCalls::Look() {
  size_t ended = 0;
  bool any_left = false;
  for (const auto& lane : lanes_) {
    if (lane->unflushed) lane->queue->api().clFlush(lane->queue->get());
    const auto left = std::ranges::find_if(lane->running, [](const Command& command) {
      return command.event && gpu::StatusOf(command.event).value_or(CL_COMPLETE) > CL_COMPLETE;
    });
    ended += left - lane->running.begin();
    any_left |= left != lane->running.end();
  }
  if (std::exchange(ended_, ended) != ended) status_.running_since_ns = any_left ? NowNs() : 0;
}

}  // namespace clutch::worker

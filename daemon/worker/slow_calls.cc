#include "daemon/worker/slow_calls.h"

#include "absl/cleanup/cleanup.h"

namespace clutch::worker {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{20};

}  // namespace

SlowCalls::~SlowCalls() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

absl::Status SlowCalls::Make(absl::FunctionRef<absl::Status()> call) {
  if (!status_.has_timeout.load(std::memory_order_relaxed)) return call();
  status_.in_driver_call.store(true, std::memory_order_relaxed);
  const absl::Cleanup returned = [this] {
    status_.in_driver_call.store(false, std::memory_order_relaxed);
  };
  if (lanes_.empty()) return call();
  std::unique_lock lock(mutex_);
  ++calls_;
  in_call_ = true;
  ended_ = 0;
  if (!thread_.joinable()) thread_ = std::thread(&SlowCalls::Watch, this);
  if (std::exchange(parked_, false)) changed_.notify_one();
  lock.unlock();
  absl::Status result = call();
  lock.lock();
  in_call_ = false;
  return result;
}

void SlowCalls::Watch() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const uint64_t seen = calls_;
    if (changed_.wait_for(lock, kLookPeriod, [this] { return stopping_; }) || calls_ != seen)
      continue;
    if (in_call_) Look();
    parked_ = !in_call_;
    changed_.wait(lock, [this] { return !parked_ || stopping_; });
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

#include "daemon/worker/session/driver_threads.h"

#include <unistd.h>

#include <filesystem>
#include <utility>

namespace clutch::worker {
namespace {

constexpr int kCalmWaits = 32;

void SetPolicyOfOtherThreads(int policy) {
  const sched_param parameters = {};
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end;
       !error && task != end; task.increment(error)) {
    const auto thread =
        static_cast<pid_t>(std::strtol(task->path().filename().c_str(), nullptr, 10));
    if (thread != gettid()) sched_setscheduler(thread, policy, &parameters);
  }
}

}  // namespace

void DriverThreads::NoteWait(bool machine_is_busy) {
  calm_waits_ = machine_is_busy ? 0 : std::min(calm_waits_ + 1, kCalmWaits);
  const bool defers = adjustable_ && calm_waits_ == kCalmWaits;
  if (std::exchange(deferring_, defers) != defers)
    SetPolicyOfOtherThreads(defers ? SCHED_BATCH : SCHED_OTHER);
}

}  // namespace clutch::worker

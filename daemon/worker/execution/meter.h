// Keeps the status page current: whether the job is busy, and since when a command has been
// running.
#pragma once

#include "daemon/worker/abi/status_page.h"
#include "daemon/worker/execution/lane.h"

namespace clutch::worker {

class Meter {
 public:
  explicit Meter(StatusPage& status) : status_(status) {}

  void NoteSubmitted(const Command& command) { launches_ += command.stats->is_kernel; }
  void NotePolled();
  uint64_t launches() const { return launches_; }
  void set_launches(uint64_t count) { status_.launches = launches_ = count; }
  // Under a timeout: whether commands may have ended long before the next poll finds that out.
  bool stale() const;
  // A device may serve its queues one at a time, so a later command's own time begins only now.
  static void NoteEnded(const Lane& lane, uint64_t sequence, const LaneList& all);
  void Publish(const LaneList& lanes);
  bool has_timeout() const { return status_.has_timeout.load(std::memory_order_relaxed); }

 private:
  StatusPage& status_;
  uint64_t launches_ = 0;
  uint64_t busy_devices_ = 0;
  uint64_t polled_ns_ = 0;
};

}  // namespace clutch::worker

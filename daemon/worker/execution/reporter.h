// Tells the client how far each lane has come, after what their kernels have printed. What does not
// fit in the channel waits, while the lanes go on.
#pragma once

#include "daemon/worker/execution/lane.h"
#include "daemon/worker/execution/output_relay.h"

namespace clutch::worker {

class Reporter {
 public:
  explicit Reporter(Channel& channel) : channel_(channel), output_(channel) {}

  // Takes a command that has ended.
  void Add(Lane& lane, Command command);
  // Sends what is due, and returns whether there was anything. With `all`, that includes commands
  // that nobody watches.
  bool Report(const LaneList& lanes, bool all);

  void Save(wire::SavedWorker& saved) const;
  void Restore(const wire::SavedWorker& saved);

  size_t waiting() const { return waiting_; }
  bool needs_room() const { return needs_room_; }

 private:
  // A device's profiling times, which go on from those of the job's last worker.
  struct DeviceClock {
    uint64_t Adjust(uint64_t time);

    uint64_t floor = 0;
    std::optional<uint64_t> offset;
    uint64_t latest = 0;
  };

  void ReportLane(Lane& lane);
  bool Send(Lane& lane, Command& command);
  bool RelayOutput();

  Channel& channel_;
  OutputRelay output_;
  absl::flat_hash_map<uint64_t, DeviceClock> clocks_;
  // Released after the report, for which the program may be waiting.
  gpu::Event spent_;
  size_t waiting_ = 0;
  bool needs_room_ = false;
};

}  // namespace clutch::worker

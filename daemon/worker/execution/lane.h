// An in-order queue of the driver, and the commands that the client has yet to hear of.
#pragma once

#include <deque>

#include "absl/container/inlined_vector.h"
#include "daemon/worker/objects/creation.h"
#include "proto/transport/digest.h"

namespace clutch::worker {

// Whether it needs the device's processors. Transfers have engines of their own.
inline bool Computes(const wire::Command& request) {
  return request.has_launch() || request.has_copy() || request.has_fill();
}

struct Command {
  uint64_t serial = 0;
  // Grows with each command of the job.
  uint64_t sequence = 0;
  CommandStats* stats = nullptr;
  // How long it should compute for. Zero for a transfer or a marker.
  uint64_t expected_ns = 0;
  // Without one it ends with the command before it, or if it `shares_next_event`, with the next
  // command that has one.
  gpu::Event event;
  bool shares_next_event = false;
  absl::Status failure;
  bool watched = false;
  bool timed = false;
  bool will_wake = false;
  // A command on another lane that it waits for.
  uint64_t after_lane = 0;
  uint64_t after_serial = 0;
  // Those of its memory that had not ended when it was submitted.
  std::vector<std::shared_ptr<Clearing>> clearings;

  std::shared_ptr<Region> region;
  // Bytes that go back in the stream, unless the client has them.
  std::span<const char> download;
  std::optional<Digest> client_digest;
};

struct Lane {
  // The latest run of failed commands.
  struct FailedRun {
    uint64_t first = 0;
    uint64_t last = 0;
    cl_int error = CL_SUCCESS;
  };

  uint64_t completed() const { return submitted - running.size(); }

  uint64_t id = 0;
  std::shared_ptr<Context> context;
  const Device* device = nullptr;
  // Null if the driver refused it, and then every command fails with `refusal`.
  std::shared_ptr<gpu::Queue> queue;
  absl::Status refusal;
  bool profiling = false;
  // Otherwise it is a sibling's.
  bool owns_queue = true;

  uint64_t submitted = 0;
  std::deque<Command> running;
  // Summed over those.
  uint64_t expected_ns = 0;
  // How many of the last running commands await an event to share.
  size_t sharers = 0;
  FailedRun failed;
  bool unflushed = false;

  uint64_t reported = 0;
  uint64_t reported_at_ns = 0;
  // The ended commands that need a report of their own.
  std::deque<Command> unreported;
  bool report_due = false;

  // These three are about the first running command.
  bool blocked = false;
  bool started = true;
  uint64_t first_since_ns = 0;
  // As `first_since_ns`, less what it may have spent waiting for the device.
  uint64_t own_since_ns = 0;
};

Created<Lane> Create(const wire::CreateLane& request, Scope& scope);
// Leaves a released lane's queue to the next, since a driver takes long to make one.
void KeepQueue(Lane& lane);

using LaneList = std::vector<std::shared_ptr<Lane>>;

}  // namespace clutch::worker

// Passes commands to the driver's queues, and follows them there.
//
// Each command has an event of its own, since no later event need show its failure. Where one does,
// brief launches that nobody watches share the next: an event costs about as much as a launch.
#pragma once

#include "absl/functional/function_ref.h"
#include "daemon/worker/execution/meter.h"
#include "daemon/worker/execution/reporter.h"
#include "daemon/worker/execution/slow_calls.h"
#include "daemon/worker/execution/submission.h"
#include "daemon/worker/objects/accounts.h"

namespace clutch::worker {

class Lanes {
 public:
  using Handler = absl::FunctionRef<absl::Status(Submission&)>;

  Lanes(const Objects& objects, Channel& channel, Accounts& accounts, StatusPage& status);

  // Waits for the driver, which may still use the memory that the lanes hold.
  ~Lanes();

  // Gives the request the lane's next serial. An OpenCL error fails the command, or is the result
  // if it is `answered`; any other ends the job.
  absl::Status Submit(const wire::Command& request, bool answered, CommandStats& stats,
                      Handler handler);
  // For whatever else may keep the main thread in the driver for long.
  absl::Status CallDriver(absl::FunctionRef<absl::Status()> call) { return slow_calls_.Make(call); }
  // Poll() should come before any further request.
  bool overdue() const { return meter_.stale(); }
  // Makes the driver start on all that was submitted. An error ends the job.
  absl::Status Flush();
  // Reports what has ended, and returns whether anything had. With `report_all`, that includes
  // commands that nobody watches.
  bool Poll(bool report_all = false);
  // Has the driver wake this descriptor when a lane moves.
  int ArmWaker();
  static void ClearWaker();

  // How far now is from when a running command should end, going by its usual time.
  std::chrono::nanoseconds DistanceToAnEnd() const;
  uint64_t running() const { return running_; }
  uint64_t unreported() const { return reporter_.waiting(); }
  // A report is waiting for room in the channel.
  bool needs_room() const { return reporter_.needs_room(); }
  void Describe(wire::JobDetail& detail) const;

  // Once every command has ended, and has been reported.
  void Save(wire::SavedWorker& saved) const;
  absl::Status Restore(const wire::SavedWorker& saved);

 private:
  absl::Status CollectWaits(const wire::Command& request, const Lane& lane, Submission& submission);
  bool MayShareEvent(const wire::Command& request, const Lane& lane,
                     const CommandStats& stats) const;
  void KeepWaits(Submission& submission);
  bool PollLane(Lane& lane);
  bool Waits(const Command& command) const;

  const Objects& objects_;
  const Channel& channel_;
  Accounts& accounts_;
  Reporter reporter_;
  Meter meter_;
  // Those with commands that the client has not heard of.
  LaneList busy_;
  SlowCalls slow_calls_;
  uint64_t running_ = 0;
  uint64_t next_sequence_ = 0;
  uint64_t flush_fails_since_ns_ = 0;
};

}  // namespace clutch::worker

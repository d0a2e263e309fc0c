// Follows the commands that are in the driver's queues, and reports their ends to the client.
//
// A driver event costs about as much as a launch, so a run of brief commands that nobody watches
// shares one. Each such run is a segment.
#pragma once

#include <deque>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "daemon/worker/accounts.h"
#include "daemon/worker/status_page.h"
#include "proto/channel.h"
#include "proto/digest.h"

namespace clutch::worker {

// What a command's handler passes on to the driver.
struct Submission {
  const cl_icd_dispatch& api;
  cl_command_queue queue;
  const Context& context;
  cl_uint wait_count;
  const cl_event* waits;
  cl_event* event;

  // Set by a download whose bytes go back in the stream, and by whatever uses a region.
  std::span<const char> download;
  std::shared_ptr<Region> region;

  // Calls a clEnqueue function with the queue, these arguments and the events.
  template <typename Function, typename... Arguments>
  absl::Status Enqueue(const char* name, Function function, Arguments... arguments) const {
    if (function == nullptr) return gpu::Check(CL_INVALID_OPERATION, name);
    return gpu::Check(function(queue, arguments..., wait_count, waits, event), name);
  }
  absl::Status EnqueueMarker() const;
};

struct Segment {
  uint64_t last_serial = 0;
  gpu::Event event;
  cl_int status = CL_QUEUED;
  absl::Status failure;
  bool watched = false;
  bool timed = false;
  bool will_wake = false;
  std::span<const char> download;
  std::optional<Digest> held_by_client;
  std::shared_ptr<Region> region;
  // A command on another lane that it waits for.
  uint64_t after_lane = 0;
  uint64_t after_serial = 0;
};

struct Lane {
  uint64_t id = 0;
  std::shared_ptr<Context> context;
  uint64_t device_bit = 0;
  gpu::Queue queue;

  uint64_t submitted = 0;
  uint64_t sealed = 0;
  uint64_t completed = 0;
  uint64_t reported = 0;
  bool unflushed = false;
  bool blocked = false;
  uint64_t running_since_ns = 0;
  std::deque<Segment> segments;
  // One entry for each unfinished command.
  std::deque<Tally*> tallies;
};

class Lanes {
 public:
  using Handler = absl::FunctionRef<absl::Status(Submission&)>;

  Lanes(const Objects& objects, Channel& channel, Accounts& accounts, StatusPage& status);

  // Waits for the driver, which may still use the memory that the lanes hold.
  ~Lanes();

  // Gives the request the lane's next serial. An OpenCL error fails the command, or is the result
  // of a request that wants an answer; any other ends the job.
  absl::Status Submit(const wire::Request& request, Tally& tally, Handler handler);
  // Makes the driver start on all that was submitted.
  void Flush();
  // Reports what has ended, and returns whether anything had. With `report_all`, that includes
  // commands that nobody watches.
  bool Poll(bool report_all = false);
  // Has the driver wake this descriptor when a lane moves.
  int ArmWaker();
  static void ClearWaker();

  // Whether the unfinished commands usually take longer than this.
  bool BacklogExceeds(uint64_t ns) const;
  uint64_t outstanding() const { return outstanding_; }
  // A report is waiting for room in the channel.
  bool needs_room() const { return needs_room_; }
  void Describe(wire::JobDetail& detail) const;

 private:
  absl::Status CollectWaits(const wire::Request& request, Lane& lane,
                            absl::InlinedVector<cl_event, 4>& waits, Segment& segment);
  bool PollLane(Lane& lane, bool report_all);
  void Account(Lane& lane, uint64_t count);
  void Report(Lane& lane, uint64_t serial, const Segment& last);
  bool RelayOutput();
  bool Waits(const Segment& segment) const;
  void PublishStatus();

  const Objects& objects_;
  Channel& channel_;
  Accounts& accounts_;
  StatusPage& status_;
  std::vector<std::shared_ptr<Lane>> busy_;
  uint64_t outstanding_ = 0;
  uint64_t launches_ = 0;
  bool needs_room_ = false;
  off_t output_relayed_ = 0;
};

}  // namespace clutch::worker

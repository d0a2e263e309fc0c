// One client process's use of the daemon: its worker, its connection and its end.
#pragma once

#include <condition_variable>

#include "daemon/auth/caller.h"
#include "daemon/devices/inventory.h"
#include "daemon/launch/footprint.h"
#include "proto/transport/bridge.h"

namespace clutch::daemon {

class Job {
 public:
  using Clock = std::chrono::steady_clock;

  struct Terms {
    uint64_t id = 0;
    Caller caller;
    std::string command;
    bool shared_memory = false;
    std::chrono::milliseconds grace = {};
    std::shared_ptr<const Inventory> inventory;
    // Set if it has a bulk connection: the size of its staging area.
    std::optional<size_t> staging_bytes;
    // The highest that its program wants.
    Priority priority = Priority::kHigh;
    std::string reservation;
  };

  struct Stream {
    // Until it ends or a side says goodbye. An error means that one side broke the protocol.
    std::function<absl::Status(Bridge&)> carry;
    std::function<void()> cancel;
  };

  // What a job asks of its surroundings. Called on the job's thread.
  struct Hooks {
    // Whether it may hold this many bytes in all.
    std::function<bool(Job&, uint64_t)> reserve;
    std::function<uint64_t(const Job&)> quota_left;
    // Called when its worker has ended unasked, so that a reset can be named as the cause.
    std::function<void()> check_devices;
    // Its status page has news.
    std::function<void()> review;
  };

  static absl::StatusOr<std::shared_ptr<Job>> Create(Terms terms, const Quota& quota,
                                                     std::unique_ptr<WorkerProcess> worker);
  Job(Terms terms, std::unique_ptr<WorkerProcess> worker);

  // Returns once the job has ended and its worker is gone.
  void Supervise(const Hooks& hooks);
  // Tells the worker which checks the quota needs.
  void Apply(const Quota& quota);
  // The first reason stands.
  void End(const std::string& reason);

  wire::OpenReply Introduce() const;
  // Sends the client its rings on this connection, with whose end the job ends.
  absl::Status HandOver(const Fd& connection);
  // Carries the job's rings over a stream, in place of any earlier one, and gives its final status.
  absl::Status Attach(const Stream& stream);

  // Nothing if the worker does not answer in time.
  std::optional<wire::FromWorker> Ask(const wire::ToWorker& question,
                                      std::chrono::milliseconds timeout);

  wire::JobSummary Summarize() const;
  std::optional<std::string> end_reason() const;
  // Whether its client has left or it was ended, so that its share will soon be free.
  bool ending() const;
  bool worker_ready() const { return worker_ready_; }
  const WorkerProcess& worker() const { return *worker_; }
  worker::StatusPage& status() const { return worker_->status(); }
  // Its own claim, unless it has a memory quota.
  uint64_t HeldBytes() const { return memory_limited_ ? reserved_bytes : status().memory_bytes; }
  // For reports: less what it keeps for reuse.
  uint64_t ShownBytes() const {
    const uint64_t held = HeldBytes();
    return held - std::min<uint64_t>(held, status().spare_bytes);
  }
  // The parts of that on devices whose memory is the host's, and that have been moved to the host.
  uint64_t HostBufferBytes() const;
  uint64_t SwappedBytes() const;
  // The part that belongs to one device, wherever it is now.
  uint64_t BytesFor(uint64_t device_id) const;
  // The larger of its host and device memory, by the kernel's accounts.
  uint64_t MeasuredBytes(const Footprint& footprint) const {
    return std::max(footprint.host_bytes, KernelMemoryBytes().value_or(0));
  }
  // What the kernel charges to its worker on AMD cards.
  std::optional<uint64_t> KernelMemoryBytes() const;
  bool Uses(uint64_t device_id) const { return status().devices & worker::BitOf(device_id); }
  bool UsesCard(const gpu::PciAddress& card) const;
  bool IsBusyOn(uint64_t device_id) const {
    return status().busy_devices & worker::BitOf(device_id);
  }
  bool HasWork() const {
    return status().queue_depth != 0 || status().held_commands != 0 || status().building ||
           status().ask.number != 0;
  }
  Priority PriorityUnder(const Quota& quota) const {
    return std::min(terms.priority, quota.priority);
  }

  const Terms terms;
  const std::string ticket;
  // What the daemon has granted, under a memory quota. Quotas go by this, never by the status page.
  std::atomic<uint64_t> reserved_bytes = 0;
  std::atomic<bool> traced = false;

  // The arbiter keeps these. It is held back for others' sake; its worker is stopped for that.
  std::atomic<bool> throttled = false;
  std::atomic<bool> stopped = false;
  std::atomic<double> device_seconds = 0;
  std::atomic<double> waited_seconds = 0;
  std::atomic<uint64_t> active_ns = worker::NowNs();

 private:
  // False once the worker has closed its end.
  bool HearWorker(const Hooks& hooks);
  void CheckConnection();
  std::string State() const REQUIRES_LOCK(mutex_);

  const std::unique_ptr<WorkerProcess> worker_;
  const Clock::time_point started_ = Clock::now();
  std::atomic<bool> worker_ready_ = false;
  std::atomic<bool> memory_limited_ = false;
  Waker waker_;
  std::unique_ptr<Bridge> bridge_;
  std::timed_mutex question_mutex_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> end_reason_ ABSL_GUARDED_BY(mutex_);
  std::optional<ChannelHandle> client_end_ ABSL_GUARDED_BY(mutex_);
  Fd connection_ ABSL_GUARDED_BY(mutex_);
  // A second descriptor of the socket on which the client sleeps.
  Fd client_doorbell_ ABSL_GUARDED_BY(mutex_);
  // Set while a stream is attached.
  std::function<void()> cancel_stream_ ABSL_GUARDED_BY(mutex_);
  uint64_t attachments_ ABSL_GUARDED_BY(mutex_) = 0;
  // Set while no client is attached.
  std::optional<Clock::time_point> attach_deadline_ ABSL_GUARDED_BY(mutex_);
  std::optional<wire::FromWorker> answer_ ABSL_GUARDED_BY(mutex_);
};

// For reports, from arguments with zeros between them.
std::string ShownCommand(std::string command);
// With only who it is for.
wire::JobSummary SummaryOf(uint64_t id, const Caller& caller);
// Nobody can guess it.
std::string NewTicket();

struct DeviceUsers {
  const ServedDevice* device = nullptr;
  std::vector<Job*> jobs;
};

// By id, for each device that any of the jobs uses.
std::map<uint64_t, DeviceUsers> UsersByDevice(std::span<const std::shared_ptr<Job>> jobs);

}  // namespace clutch::daemon

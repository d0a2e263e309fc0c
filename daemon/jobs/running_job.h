// A job in one worker, which is what the policies see. While it moves, a job has two of these.
#pragma once

#include <condition_variable>

#include "daemon/devices/inventory.h"
#include "daemon/jobs/terms.h"
#include "daemon/launch/footprint.h"

namespace clutch::daemon {

class Job;

class RunningJob {
 public:
  // What it asks of its surroundings. Called on the job's thread.
  struct Hooks {
    // Whether it may hold this many bytes in all.
    std::function<bool(RunningJob&, uint64_t)> reserve;
    std::function<uint64_t(const RunningJob&)> quota_left;
    // Called when its worker has ended unasked, so that a reset can be named as the cause.
    std::function<void()> check_devices;
    std::function<void(const RunningJob&)> note_crash;
    // Its status page has news.
    std::function<void()> review;
  };

  RunningJob(std::shared_ptr<Job> job, std::unique_ptr<WorkerProcess> worker,
             std::shared_ptr<const Inventory> inventory);
  void Inherit(const wire::Handover::Worker& from);
  void Bequeath(wire::Handover::Worker& to) const;

  // Tells the worker which checks the quota needs, and which devices are drained.
  void Apply(const Settings& settings);
  // Kills the worker, and ends the job if it is in this one. The first reason stands.
  void End(const std::string& reason);
  std::optional<std::string> end_reason() const;
  // Whether its client has left or it was ended, so that its share will soon be free.
  bool ending() const;

  // For the job's thread: the socket to watch, which is none once the worker has closed its end.
  int control() const { return worker_speaks_ ? worker_->control() : -1; }
  void Hear(const Hooks& hooks);

  // Nothing if the worker does not answer in time.
  std::optional<wire::FromWorker> Ask(const wire::ToWorker& question,
                                      std::chrono::milliseconds timeout);
  // Has it save the job, or restore it, and calls `goes_on` now and then until that is done.
  // Returns the shared memory that a save passes on.
  absl::StatusOr<KeyedFds> RunErrand(wire::ToWorker errand, std::span<const Fd> files,
                                     const std::function<absl::Status()>& goes_on);
  // Ends the errand.
  void Proceed();

  // Fills in what its worker knows.
  void Summarize(wire::JobSummary& summary) const;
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
  Footprint Measure(bool with_files) const {
    return MeasureFootprint(worker_->pid(), worker_->sandboxed(), with_files, terms.caller.uid);
  }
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

  const std::shared_ptr<Job> owner;
  const Terms& terms;
  const std::shared_ptr<const Inventory> inventory;
  // Later ones have larger numbers.
  const uint64_t serial;
  // What the daemon has granted, under a memory quota. Quotas go by this, never by the status page.
  std::atomic<uint64_t> reserved_bytes = 0;

  // The arbiter keeps these. It is held back for others' sake; its worker is stopped for that.
  std::atomic<bool> throttled = false;
  std::atomic<bool> stopped = false;
  std::atomic<uint64_t> active_ns = worker::NowNs();

 private:
  struct Errand {
    uint64_t number = 0;
    KeyedFds shared_memory;
    std::optional<absl::Status> result;
  };

  void HearOfErrand(const wire::FromWorker& message, std::vector<Fd>& fds);
  const char* State() const;

  const std::unique_ptr<WorkerProcess> worker_;
  bool worker_speaks_ = true;
  std::atomic<bool> worker_ready_ = false;
  std::atomic<bool> memory_limited_ = false;
  std::timed_mutex question_mutex_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> end_reason_ ABSL_GUARDED_BY(mutex_);
  std::optional<wire::FromWorker> answer_ ABSL_GUARDED_BY(mutex_);
  Errand errand_ ABSL_GUARDED_BY(mutex_);
};

using RunningJobs = std::vector<std::shared_ptr<RunningJob>>;

struct DeviceUsers {
  const ServedDevice* device = nullptr;
  std::vector<RunningJob*> jobs;
};

// By id, for each device that any of the jobs uses.
std::map<uint64_t, DeviceUsers> UsersByDevice(const RunningJobs& jobs);

}  // namespace clutch::daemon

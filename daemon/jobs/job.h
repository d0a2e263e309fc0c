// One client process's use of the daemon, from its opening to its end, in however many workers.
#pragma once

#include "daemon/jobs/client_link.h"
#include "daemon/jobs/running_job.h"
#include "daemon/jobs/saved_job.h"

namespace clutch::daemon {

using Seats = google::protobuf::RepeatedPtrField<wire::Seat>;

class Job : public std::enable_shared_from_this<Job> {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Job(Terms terms) : terms(std::move(terms)) {}
  explicit Job(const wire::JobRecord& record);
  wire::JobRecord Record() const;

  // Returns its last summary once the job has ended and its workers are gone.
  wire::JobSummary Supervise(const RunningJob::Hooks& hooks);
  // The first reason stands.
  void End(const std::string& reason);
  std::optional<std::string> end_reason() const;
  // Whether its client has left or it was ended.
  bool ending() const { return end_reason() || link.client_gone(); }

  wire::OpenReply Introduce() const;
  absl::Status Attach(const ClientLink::Stream& stream);
  wire::JobSummary Summarize() const;

  // Gives a worker the rings. The job is in it at once, unless it `restores`.
  absl::StatusOr<std::shared_ptr<RunningJob>> Assign(std::unique_ptr<WorkerProcess> worker,
                                                     std::shared_ptr<const Inventory> inventory,
                                                     const Settings& settings,
                                                     const wire::Assignment& assignment = {});
  // From now on the job is in that worker or, with none, in `saved`. The one that it was in is
  // dead.
  void Settle(const std::shared_ptr<RunningJob>& running, std::shared_ptr<SavedJob> saved,
              Seats seats);
  // Kills one that the job is not in, and waits for it.
  void Dismiss(const std::shared_ptr<RunningJob>& running);

  // The worker that it is in, or else its saved state.
  std::shared_ptr<RunningJob> running() const;
  std::shared_ptr<SavedJob> saved() const;
  RunningJobs workers() const;
  // Empty while it is in its first worker.
  Seats seats() const;
  // What counts against its tenant's quota, by what was granted or by what it shows.
  uint64_t ReservedBytes() const;
  uint64_t ShownBytes() const;

  // Around a restart. From Freeze() on, nothing more is read from its workers or its client.
  void Freeze();
  void Bequeath(wire::Handover::Job& to);
  absl::Status Inherit(const wire::Handover::Job& from, std::shared_ptr<const Inventory> inventory);

  const Terms terms;
  // For its thread.
  const Waker waker;
  ClientLink link{terms.shared_memory, terms.grace, waker};
  std::atomic<bool> traced = false;
  // Set by whoever is pausing, resuming or moving it, and shown as its state.
  std::atomic<const char*> activity = nullptr;
  std::atomic<double> device_seconds = 0;
  std::atomic<double> waited_seconds = 0;
  // It is paused only for a stop of the daemon.
  std::atomic<bool> resumes_itself = false;
  // How far the records have it. Under the table's lock.
  struct {
    double device_seconds = 0;
    uint64_t peak_memory_bytes = 0;
    Clock::time_point charged = Clock::now();
    std::optional<Clock::time_point> noted;
  } recorded;

 private:
  // Waits for news, and handles it.
  void Step(const RunningJob::Hooks& hooks);
  uint64_t PeakBytes() const REQUIRES_LOCK(mutex_);

  // Held by its thread while that handles news.
  std::mutex step_mutex_;
  mutable Mutex mutex_;
  std::optional<std::string> end_reason_ ABSL_GUARDED_BY(mutex_);
  RunningJobs workers_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<RunningJob> running_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<SavedJob> saved_ ABSL_GUARDED_BY(mutex_);
  Seats seats_ ABSL_GUARDED_BY(mutex_);
  // As they were when it last left a worker.
  uint64_t memory_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t peak_memory_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t launches_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace clutch::daemon

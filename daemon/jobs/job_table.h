// All present jobs: admission, memory quotas and totals.
#pragma once

#include <deque>
#include <set>

#include "daemon/devices/worker_pool.h"
#include "daemon/jobs/job.h"
#include "daemon/records/records.h"

namespace clutch::daemon {

class JobTable {
 public:
  struct Totals {
    uint64_t jobs = 0;
    uint64_t memory_bytes = 0;
    uint64_t swapped_bytes = 0;
    uint64_t jobs_started = 0;
    uint64_t launches = 0;
    double device_seconds = 0;
    double waited_seconds = 0;
    // Of the job that has been idle for longest.
    double idle_seconds = 0;

    // What lasts beyond a job's end.
    void Add(const wire::JobSummary& job);
  };

  // `on_change` is called when a job starts or is gone. `review` brings the jobs' turns and
  // accounts up to date, and is called without the table's lock.
  JobTable(const Settings& settings, Hardware& hardware, WorkerPool& pool, Records& records,
           std::function<void(const std::string& tenant)> on_change, std::function<void()> review)
      : settings_(settings),
        hardware_(hardware),
        pool_(pool),
        records_(records),
        on_change_(std::move(on_change)),
        review_(std::move(review)) {}

  // Counts against the limits on jobs for as long as it lives.
  using Slot = std::shared_ptr<void>;

  // Without a `reservation`'s slot, the job must be admitted. With a `connection`, it has shared
  // memory and is handed over there.
  absl::StatusOr<std::shared_ptr<Job>> Open(const Caller& caller, const wire::OpenRequest& request,
                                            const Fd* connection, Slot reservation = nullptr);
  // The steps of that, for a job that comes from elsewhere.
  absl::StatusOr<Slot> Admit(const std::string& tenant);
  Terms TermsFor(const Caller& caller, const wire::OpenRequest& request);
  void Add(const std::shared_ptr<Job>& job, Slot slot, const char* how);
  // For one that an earlier daemon has counted.
  void Insert(const std::shared_ptr<Job>& job, Slot slot);
  // For what was admitted by an earlier daemon, and may be past today's limits.
  Slot Readmit(const std::string& tenant, uint64_t id);
  // Has the policies look at a job that has got another worker.
  void NoteChange(const Job& job) const { on_change_(job.terms.caller.tenant); }
  // Does not wait. Null if the tenant or the daemon is at its limit.
  Slot TakeSlot(const std::string& tenant);
  uint64_t NewId() { return records_.ids().Next(); }
  bool admitting() const;

  // Another tenant's job is as unknown as one that never was.
  std::shared_ptr<Job> FindPresent(const Caller& caller, uint64_t id) const;
  // The error says what became of it.
  absl::StatusOr<std::shared_ptr<Job>> Find(const Caller& caller, uint64_t id) const;
  // For a job that has ended, the error is Aborted and has its reason.
  absl::StatusOr<std::shared_ptr<Job>> FindByTicket(const std::string& ticket) const;
  // By id, and by serial.
  std::vector<std::shared_ptr<Job>> All() const;
  RunningJobs Running() const;
  wire::JobSummary Summarize(const Job& job) const;
  // The bytes that it may still allocate.
  uint64_t QuotaLeft(const Account& account) const;
  // By tenant, with the running jobs' share.
  std::map<std::string, Totals> TotalsByTenant() const;

  // In job_table_records.cc.
  absl::StatusOr<wire::JobList> List(const Caller& caller, bool include_ended) const;
  // Of one that is not in the table.
  absl::StatusOr<wire::JobSummary> FindEnded(const Caller& caller, uint64_t id) const;
  // Notes in the records what the jobs have used since the last time.
  void ChargeAll();

  // Ends the jobs that match, and returns how many.
  int EndAll(const std::function<bool(const Job&)>& matches, const std::string& reason);
  // Whether the job was gone in time.
  bool AwaitGone(uint64_t id, std::chrono::milliseconds timeout) const;
  void StopAdmitting();
  bool AwaitEmpty(std::chrono::milliseconds timeout) const;

  // Held by whatever gives a job a client. Once the table is closed, this waits for the restart.
  std::shared_ptr<void> Enter();
  // A restart's steps: no job opens, and then none changes. `reserved` has the slots of
  // reservations.
  void Close();
  void Bequeath(wire::Handover& to);
  void Inherit(const wire::Handover& from, const std::map<std::string, Slot>& reserved);

 private:
  struct Ended {
    std::string ticket;
    std::string reason;
  };

  Slot NewSlot(const std::string& tenant) REQUIRES_LOCK(mutex_);
  absl::StatusOr<Slot> TryAdmit(const std::string& tenant) REQUIRES_LOCK(mutex_);
  absl::StatusOr<std::shared_ptr<Job>> Start(const Caller& caller, const wire::OpenRequest& request,
                                             bool shared_memory);
  void AddQuota(const Job& job, wire::JobSummary& summary) const;
  void Supervise(std::shared_ptr<Job> job, Slot slot);
  void ChargeAllLocked() REQUIRES_LOCK(mutex_);
  // `tenant_bytes` is what its tenant's jobs hold in all, if that is known.
  void Charge(Job& job, const wire::JobSummary& summary, uint64_t tenant_bytes = 0)
      REQUIRES_LOCK(mutex_);
  bool Reserve(RunningJob& job, uint64_t bytes);
  // Has the tenant's other jobs give up what they keep for reuse, and waits a little for that.
  void ReclaimSpares(const RunningJob& asking, MutexLock& lock, const std::function<bool()>& fits)
      REQUIRES_LOCK(mutex_);
  // Waits a little for `fits`, if one of the tenant's jobs is on its way out.
  bool AwaitRoom(const std::string& tenant, MutexLock& lock, const std::function<bool()>& fits)
      REQUIRES_LOCK(mutex_);

  const Settings& settings_;
  Hardware& hardware_;
  WorkerPool& pool_;
  Records& records_;
  const std::function<void(const std::string&)> on_change_;
  const std::function<void()> review_;

  mutable Mutex mutex_;
  mutable std::condition_variable changed_;
  std::map<uint64_t, std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
  // The tenant of each slot.
  std::multiset<std::string> admitted_ ABSL_GUARDED_BY(mutex_);
  // For clients that come back after their jobs have ended.
  std::deque<Ended> history_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Totals> totals_ ABSL_GUARDED_BY(mutex_);
  bool admitting_ ABSL_GUARDED_BY(mutex_) = true;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  size_t entered_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace clutch::daemon

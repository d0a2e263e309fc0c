// The history of jobs, their usage, and when credentials were last used.
//
// Noting something never waits for the disk. Until Flush() has written it, for as long as the disk
// is full, it stays in memory and answers include it.
#pragma once

#include "daemon/records/database.h"
#include "daemon/records/job_ids.h"

namespace clutch::daemon {

class Records {
 public:
  // With an empty folder, nothing outlasts the process.
  explicit Records(const std::filesystem::path& folder);

  JobIds& ids() { return ids_; }
  // In case their own file was lost.
  void SkipRecordedIds();

  void NoteJob(const std::string& tenant, wire::JobSummary summary);
  void NoteUsage(const std::string& tenant, const Usage& usage);
  void NoteUse(wire::GrantSummary use);

  // Writes jobs at once, and the rest once a minute or if `all`.
  void Flush(bool all = false);
  // For a daemon that is stopping: frees some room on the disk, which Flush() has kept for that.
  void ReleaseReserve();
  void Bequeath(wire::Handover& to);
  void Inherit(const wire::Handover& from);

  // The most recently noted first. One that had not ended by then is shown as lost at that time.
  absl::StatusOr<std::vector<wire::JobSummary>> Jobs(const JobQuery& query);
  // For one tenant, or all.
  absl::StatusOr<wire::UsageReport> Report(const wire::UsageRequest& request,
                                           const std::optional<std::string>& tenant);
  absl::StatusOr<decltype(Batch::uses)> Uses();

 private:
  // A read's result. A file that cannot be opened for lack of room has nothing in it yet.
  template <typename Value>
  absl::StatusOr<Value> Checked(absl::StatusOr<Value> read) REQUIRES_LOCK(database_mutex_);
  void SetAsideIfDamaged(const absl::Status& status) REQUIRES_LOCK(database_mutex_);
  void KeepReserve() REQUIRES_LOCK(database_mutex_);

  const std::filesystem::path file_;
  const std::filesystem::path reserve_;
  JobIds ids_;

  // Taken first, and held from when a batch leaves `unsaved_` until it is written or back.
  Mutex database_mutex_;
  Database database_ ABSL_GUARDED_BY(database_mutex_);
  absl::Status last_write_ ABSL_GUARDED_BY(database_mutex_);
  std::chrono::steady_clock::time_point tried_ ABSL_GUARDED_BY(database_mutex_);
  bool wants_reserve_ ABSL_GUARDED_BY(database_mutex_);

  Mutex mutex_;
  Batch unsaved_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

// What the table gives to the records, and takes from them.
#include "daemon/jobs/job_table.h"

#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

constexpr size_t kListedEndedJobs = 1000;
// So that the history has a job which the daemon does not outlive.
constexpr std::chrono::seconds kNotePeriod{60};

const Account* ViewerOf(const Caller& caller) { return caller.administrator ? nullptr : &caller; }

}  // namespace

void JobTable::Charge(Job& job, const wire::JobSummary& summary, uint64_t tenant_bytes) {
  auto& recorded = job.recorded;
  const auto now = Job::Clock::now();
  const uint64_t bytes = job.saved() ? 0 : summary.memory_bytes();
  const uint64_t peak = summary.peak_memory_bytes();
  const Usage usage = {
      .device_seconds = summary.device_seconds() -
                        std::exchange(recorded.device_seconds, summary.device_seconds()),
      .memory_byte_seconds =
          static_cast<double>(bytes) * Seconds(now - std::exchange(recorded.charged, now)),
      // It may have come and gone between two looks.
      .peak_memory_bytes = std::max(
          tenant_bytes, std::exchange(recorded.peak_memory_bytes, peak) < peak ? peak : 0)};
  if (usage.device_seconds > 0 || bytes != 0 || usage.peak_memory_bytes != 0)
    records_.NoteUsage(job.terms.caller.tenant, usage);
}

void JobTable::ChargeAllLocked() {
  std::map<std::string, uint64_t> bytes_by_tenant;
  for (const auto& [id, job] : jobs_) {
    // Its own thread has the last word.
    if (job->end_reason()) continue;
    const std::string& tenant = job->terms.caller.tenant;
    wire::JobSummary summary = job->Summarize();
    Charge(*job, summary, bytes_by_tenant[tenant] += job->saved() ? 0 : summary.memory_bytes());
    if (job->recorded.noted && job->recorded.charged - *job->recorded.noted < kNotePeriod) continue;
    job->recorded.noted = job->recorded.charged;
    AddQuota(*job, summary);
    records_.NoteJob(tenant, std::move(summary));
  }
}

void JobTable::ChargeAll() {
  review_();
  const MutexLock lock(mutex_);
  ChargeAllLocked();
}

absl::StatusOr<wire::JobList> JobTable::List(const Caller& caller, bool include_ended) const {
  review_();
  std::map<uint64_t, wire::JobSummary> summaries;
  for (const auto& job : All()) {
    if (caller.MaySee(job->terms.caller) && (include_ended || !job->ending()))
      summaries[job->terms.id] = Summarize(*job);
  }
  if (include_ended) {
    // Present jobs are in the records too.
    ASSIGN_OR_RETURN(auto recorded, records_.Jobs({.viewer = ViewerOf(caller),
                                                   .limit = kListedEndedJobs + summaries.size()}));
    const MutexLock lock(mutex_);
    for (wire::JobSummary& job : recorded) {
      if (!jobs_.contains(job.id())) summaries.try_emplace(job.id(), std::move(job));
    }
  }
  wire::JobList list;
  for (auto& [id, summary] : summaries) *list.add_jobs() = std::move(summary);
  return list;
}

absl::StatusOr<wire::JobSummary> JobTable::FindEnded(const Caller& caller, uint64_t id) const {
  ASSIGN_OR_RETURN(const auto found, records_.Jobs({.viewer = ViewerOf(caller), .id = id}));
  if (!found.empty()) return found.front();
  return absl::NotFoundError(
      absl::StrCat("there is no job ", id, caller.administrator ? "" : " of yours"));
}

}  // namespace clutch::daemon

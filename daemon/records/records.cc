#include "daemon/records/records.h"

#include <fcntl.h>

#include <ranges>

#include "daemon/config/log.h"
#include "proto/base/dates.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Past this, the oldest go. Their usage stays.
constexpr size_t kMaxUnsavedJobs = 20'000;
constexpr off_t kReserveBytes = off_t{16} << 20;
constexpr auto kRoutinePeriod = 60s;
constexpr auto kRetryPeriod = 2s;
// The year 9999, which RFC 3339 can still write.
constexpr int64_t kLatestTime = 253'370'764'800;

fs::path Under(const fs::path& folder, const char* name) {
  return folder.empty() ? folder : folder / name;
}

int64_t PeriodOf(int64_t seconds) { return seconds - seconds % kUsagePeriodSeconds; }

wire::TenantUsage Described(const Usage& usage) {
  wire::TenantUsage described;
  described.set_jobs(usage.jobs);
  described.set_device_seconds(usage.device_seconds);
  described.set_memory_byte_seconds(usage.memory_byte_seconds);
  described.set_peak_memory_bytes(usage.peak_memory_bytes);
  return described;
}

wire::JobSummary AsEnded(Batch::Job job) {
  if (job.summary.has_end_reason()) return std::move(job.summary);
  job.summary.set_state("ended");
  job.summary.set_end_reason("the daemon was killed, or its machine went down");
  job.summary.set_ended_at(Timestamp(job.noted));
  job.summary.set_queue_depth(0);
  job.summary.set_idle_seconds(0);
  return std::move(job.summary);
}

}  // namespace

Records::Records(const fs::path& folder)
    : file_(Under(folder, "records.sqlite")),
      reserve_(Under(folder, "records.reserve")),
      ids_(Under(folder, "last_id")),
      database_(folder.empty() ? ":memory:" : file_),
      wants_reserve_(!folder.empty()) {}

void Records::SetAsideIfDamaged(const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return;
  database_.Close();
  const std::string aside =
      absl::StrCat(file_.string(), ".damaged-", absl::ToUnixSeconds(absl::Now()));
  if (rename(file_.c_str(), aside.c_str()) != 0) return;
  unlink((file_.string() + "-journal").c_str());
  Log(absl::StrCat(status.message(), "; it is now ", aside, ", and the records begin anew"));
}

template <typename Value>
absl::StatusOr<Value> Records::Checked(absl::StatusOr<Value> read) {
  SetAsideIfDamaged(read.status());
  std::error_code missing;
  const bool has_nothing = !read.ok() && (fs::file_size(file_, missing) == 0 || missing);
  return has_nothing ? Value() : std::move(read);
}

void Records::SkipRecordedIds() {
  const MutexLock lock(database_mutex_);
  ids_.SkipThrough(Checked(database_.LargestJobId()).value_or(0));
}

void Records::NoteJob(const std::string& tenant, wire::JobSummary summary) {
  const MutexLock lock(mutex_);
  const uint64_t id = summary.id();
  unsaved_.jobs[id] = {tenant, std::move(summary), absl::Now()};
  while (unsaved_.jobs.size() > kMaxUnsavedJobs) unsaved_.jobs.erase(unsaved_.jobs.begin());
}

void Records::NoteUsage(const std::string& tenant, const Usage& usage) {
  const MutexLock lock(mutex_);
  unsaved_.usage[PeriodOf(absl::ToUnixSeconds(absl::Now()))][tenant].Add(usage);
}

void Records::NoteUse(wire::GrantSummary use) {
  const MutexLock lock(mutex_);
  const std::pair key(use.name(), use.id());
  unsaved_.uses[key] = std::move(use);
}

void Records::KeepReserve() {
  if (!wants_reserve_) return;
  std::error_code error;
  // It must not be what fills the disk.
  if (fs::space(reserve_.parent_path(), error).available < 2 * kReserveBytes) return;
  const Fd file(open(reserve_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  posix_fallocate(file.get(), 0, kReserveBytes);
  wants_reserve_ = false;
}

void Records::ReleaseReserve() {
  const MutexLock lock(database_mutex_);
  wants_reserve_ = false;
  unlink(reserve_.c_str());
}

void Records::Flush(bool all) {
  ids_.Sync();
  const MutexLock writing(database_mutex_);
  KeepReserve();
  const auto now = std::chrono::steady_clock::now();
  MutexLock lock(mutex_);
  const auto pause = !last_write_.ok() ? kRetryPeriod : unsaved_.jobs.empty() ? kRoutinePeriod : 0s;
  if (unsaved_.empty() || (!all && now < tried_ + pause)) return;
  Batch batch = std::exchange(unsaved_, {});
  lock.Unlock();

  tried_ = now;
  const absl::Status written = database_.Write(batch);
  SetAsideIfDamaged(written);
  if (std::exchange(last_write_, written).ok() != written.ok())
    Log(written.ok() ? "the records are written again"
                     : "the records wait in memory: " + Message(written));
  if (written.ok()) return;
  lock.Lock();
  batch.Add(std::move(unsaved_));
  unsaved_ = std::move(batch);
}

void Records::Bequeath(wire::Handover& to) {
  const MutexLock lock(mutex_);
  wire::Handover::UnsavedRecords& unsaved = *to.mutable_unsaved_records();
  for (const auto& [id, job] : unsaved_.jobs) {
    wire::Handover::EndedJob& own = *unsaved.add_jobs();
    own.set_tenant(job.tenant);
    *own.mutable_summary() = job.summary;
  }
  for (const auto& [period, tenants] : unsaved_.usage) {
    for (const auto& [tenant, usage] : tenants) {
      wire::Handover::UnsavedUsage& own = *unsaved.add_usage();
      own.set_period(period);
      own.set_tenant(tenant);
      *own.mutable_usage() = Described(usage);
    }
  }
  for (const auto& [key, use] : unsaved_.uses) *unsaved.add_uses() = use;
}

void Records::Inherit(const wire::Handover& from) {
  const wire::Handover::UnsavedRecords& unsaved = from.unsaved_records();
  // A daemon that kept no records has only its recent history to leave.
  for (const auto& job : from.has_unsaved_records() ? unsaved.jobs() : from.history())
    NoteJob(job.tenant(), job.summary());
  for (const wire::GrantSummary& use : unsaved.uses()) NoteUse(use);
  const MutexLock lock(mutex_);
  for (const wire::Handover::UnsavedUsage& own : unsaved.usage()) {
    const wire::TenantUsage& usage = own.usage();
    unsaved_.usage[own.period()][own.tenant()].Add({usage.jobs(), usage.device_seconds(),
                                                    usage.memory_byte_seconds(),
                                                    usage.peak_memory_bytes()});
  }
}

absl::StatusOr<std::vector<wire::JobSummary>> Records::Jobs(const JobQuery& query) {
  const MutexLock reading(database_mutex_);
  ASSIGN_OR_RETURN(std::vector<Batch::Job> jobs, Checked(database_.Jobs(query)));
  MutexLock lock(mutex_);
  std::erase_if(jobs, [this](const Batch::Job& job) REQUIRES_LOCK(mutex_) {
    return unsaved_.jobs.contains(job.summary.id());
  });
  for (const auto& [id, job] : unsaved_.jobs) {
    if (query.id.value_or(id) == id &&
        (query.viewer == nullptr || query.viewer->Sees(job.tenant, job.summary.pod())))
      jobs.push_back(job);
  }
  lock.Unlock();
  std::ranges::sort(jobs, std::greater(), &Batch::Job::noted);
  return jobs | std::views::take(query.limit) | std::views::transform(AsEnded) |
         std::ranges::to<std::vector>();
}

absl::StatusOr<wire::UsageReport> Records::Report(const wire::UsageRequest& request,
                                                  const std::optional<std::string>& tenant) {
  const int64_t since = PeriodOf(std::clamp<int64_t>(request.since(), 0, kLatestTime));
  const int64_t until =
      PeriodOf(std::clamp<int64_t>(request.until(), 0, kLatestTime) + kUsagePeriodSeconds - 1);
  const MutexLock reading(database_mutex_);
  ASSIGN_OR_RETURN(UsageByTenant totals, Checked(database_.UsageBetween(since, until)));
  const MutexLock lock(mutex_);
  for (const auto& [period, tenants] : unsaved_.usage) {
    if (period < since || period >= until) continue;
    for (const auto& [name, usage] : tenants) totals[name].Add(usage);
  }
  wire::UsageReport report;
  report.set_since_at(Timestamp(absl::FromUnixSeconds(since)));
  report.set_until_at(Timestamp(absl::FromUnixSeconds(until)));
  for (const auto& [name, usage] : totals) {
    if (tenant.value_or(name) == name)
      (*report.add_tenants() = Described(usage)).set_tenant(Printable(name));
  }
  return report;
}

absl::StatusOr<decltype(Batch::uses)> Records::Uses() {
  const MutexLock reading(database_mutex_);
  ASSIGN_OR_RETURN(const auto saved, Checked(database_.Uses()));
  const MutexLock lock(mutex_);
  auto uses = unsaved_.uses;
  for (const wire::GrantSummary& use : saved) uses.try_emplace({use.name(), use.id()}, use);
  return uses;
}

}  // namespace clutch::daemon

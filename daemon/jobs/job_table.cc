#include "daemon/jobs/job_table.h"

#include <openssl/crypto.h>

#include <thread>

#include <ranges>

#include "daemon/config/log.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxHistory = 1000;

}  // namespace

void JobTable::Totals::Add(const wire::JobSummary& job) {
  launches += job.launches();
  device_seconds += job.device_seconds();
  waited_seconds += job.waited_seconds();
}

bool JobTable::AwaitRoom(const std::string& tenant, MutexLock& lock,
                         const std::function<bool()>& fits) {
  // A program that has just exited must not get its successor refused.
  const auto one_is_ending = [&]() REQUIRES_LOCK(mutex_) {
    return std::ranges::any_of(jobs_, [&](const auto& entry) {
      return entry.second->terms.caller.tenant == tenant && entry.second->ending();
    });
  };
  changed_.wait_for(lock, 2s, [&]() REQUIRES_LOCK(mutex_) { return fits() || !one_is_ending(); });
  return fits();
}

absl::StatusOr<JobTable::Slot> JobTable::TryAdmit(const std::string& tenant) {
  const uint64_t allowed = settings_.QuotaOf({tenant}).jobs;
  if (admitted_.count(tenant) >= allowed) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tenant ", Printable(tenant), " is at its quota of ", allowed, " jobs"));
  }
  if (const uint64_t most = settings_.Get()->max_jobs; admitted_.size() >= most)
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon is at its limit of ", most, " jobs"));
  if (!admitting_) return absl::UnavailableError("the daemon is shutting down");
  return NewSlot(tenant);
}

JobTable::Slot JobTable::Readmit(const std::string& tenant, uint64_t id) {
  records_.ids().SkipThrough(id);
  const MutexLock lock(mutex_);
  return NewSlot(tenant);
}

JobTable::Slot JobTable::NewSlot(const std::string& tenant) {
  return Slot(this, [this, entry = admitted_.insert(tenant)](void*) {
    const MutexLock lock(mutex_);
    admitted_.erase(entry);
    changed_.notify_all();
  });
}

absl::StatusOr<JobTable::Slot> JobTable::Admit(const std::string& tenant) {
  const uint64_t allowed = settings_.QuotaOf({tenant}).jobs;
  MutexLock lock(mutex_);
  const auto fits = [&]() REQUIRES_LOCK(mutex_) { return admitted_.count(tenant) < allowed; };
  const auto is_own = [&](const auto& entry) {
    return entry.second->terms.caller.tenant == tenant;
  };
  // A reservation goes a moment after its program's job.
  if (!AwaitRoom(tenant, lock, fits) &&
      std::cmp_less(std::ranges::count_if(jobs_, is_own), admitted_.count(tenant)))
    changed_.wait_for(lock, 250ms, fits);
  return TryAdmit(tenant);
}

JobTable::Slot JobTable::TakeSlot(const std::string& tenant) {
  const MutexLock lock(mutex_);
  return TryAdmit(tenant).value_or(nullptr);
}

bool JobTable::admitting() const {
  const MutexLock lock(mutex_);
  return admitting_;
}

Terms JobTable::TermsFor(const Caller& caller, const wire::OpenRequest& request) {
  std::optional<size_t> staging_bytes;
  if (request.has_bulk() && !caller.uid)
    staging_bytes = StagingArea::PossibleBytes(request.bulk().staging_bytes());
  return {.id = NewId(),
          .caller = caller,
          .command = ShownCommand(request.command()),
          // A unix socket breaks only when its process ends.
          .grace = caller.uid ? 0ms : settings_.Get()->grace_period,
          .staging_bytes = staging_bytes,
          .priority = ParsePriority(request.priority()).value_or(Priority::kHigh),
          .reservation = request.reservation(),
          .first_memory_quota = settings_.QuotaOf(caller).memory,
          .host = caller.uid ? "" : Printable(request.host(), 64),
          .remote_pid = caller.uid ? 0 : request.pid()};
}

absl::StatusOr<std::shared_ptr<Job>> JobTable::Start(const Caller& caller,
                                                     const wire::OpenRequest& request,
                                                     bool shared_memory) {
  hardware_.CheckHealth();
  const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
  if (request.fingerprint() != inventory->catalog.fingerprint() || inventory->devices.empty()) {
    return absl::FailedPreconditionError(
        "the daemon's devices have changed since this program listed them");
  }
  ASSIGN_OR_RETURN(auto worker, pool_.Take(caller, inventory));
  Terms terms = TermsFor(caller, request);
  terms.shared_memory = shared_memory;
  auto job = std::make_shared<Job>(std::move(terms));
  RETURN_IF_ERROR(job->link.Open(job->terms.staging_bytes.value_or(0)));
  RETURN_IF_ERROR(job->Assign(std::move(worker), inventory, settings_).status());
  return job;
}

absl::StatusOr<std::shared_ptr<Job>> JobTable::Open(const Caller& caller,
                                                    const wire::OpenRequest& request,
                                                    const Fd* connection, Slot reservation) {
  const auto entered = Enter();
  absl::StatusOr<Slot> slot =
      reservation && admitting() ? std::move(reservation) : Admit(caller.tenant);
  if (!slot.ok()) return Refused(caller.Describe(), slot.status());
  absl::StatusOr<std::shared_ptr<Job>> job = Start(caller, request, connection != nullptr);
  if (!job.ok()) return Refused(caller.Describe(), job.status());
  Add(*job, *std::move(slot), "started");
  if (connection != nullptr)
    RETURN_IF_ERROR((*job)->link.HandOver(*connection, (*job)->Introduce()));
  return job;
}

void JobTable::Add(const std::shared_ptr<Job>& job, Slot slot, const char* how) {
  const Terms& terms = job->terms;
  // Only the program's name, since its arguments can hold secrets.
  Log(absl::StrCat("job ", terms.id, " ", how, " for ", terms.caller.Describe(), ": ",
                   terms.command.substr(0, terms.command.find(' '))));
  {
    const MutexLock lock(mutex_);
    ++totals_[terms.caller.tenant].jobs_started;
    records_.NoteUsage(terms.caller.tenant, {.jobs = 1});
  }
  Insert(job, std::move(slot));
}

void JobTable::Insert(const std::shared_ptr<Job>& job, Slot slot) {
  {
    const MutexLock lock(mutex_);
    jobs_[job->terms.id] = job;
    on_change_(job->terms.caller.tenant);
  }
  std::thread(&JobTable::Supervise, this, job, std::move(slot)).detach();
}

void JobTable::Supervise(std::shared_ptr<Job> job, Slot slot) {
  const Account account = job->terms.caller;
  const std::string& tenant = account.tenant;
  wire::JobSummary summary = job->Supervise(
      {.reserve = std::bind_front(&JobTable::Reserve, this),
       .quota_left = [&](const RunningJob&) { return QuotaLeft(account); },
       .check_devices = [this] { hardware_.CheckHealth(); },
       .note_crash = [&](const RunningJob& running) { pool_.NoteCrash(running.worker(), account); },
       .review = review_});
  AddQuota(*job, summary);
  Log(absl::StrCat("job ", summary.id(), " of ", tenant, " ended after ",
                   FormatSeconds(summary.age_seconds()), ": ", summary.end_reason()));
  pool_.Expect(account);
  // While the job is still listed, so that a successor knows to wait for it.
  slot.reset();

  const MutexLock lock(mutex_);
  totals_[tenant].Add(summary);
  Charge(*job, summary);
  records_.NoteJob(tenant, summary);
  jobs_.erase(summary.id());
  history_.push_back({job->terms.ticket, summary.end_reason()});
  job.reset();
  if (history_.size() > kMaxHistory) history_.pop_front();
  on_change_(tenant);
  changed_.notify_all();
}

void JobTable::ReclaimSpares(const RunningJob& asking, MutexLock& lock,
                             const std::function<bool()>& fits) {
  const auto keepers = [&]() REQUIRES_LOCK(mutex_) {
    return jobs_ | std::views::values | std::views::transform(&Job::running) |
           std::views::filter([&](const std::shared_ptr<RunningJob>& job) {
             return job && job->owner != asking.owner &&
                    job->terms.caller.tenant == asking.terms.caller.tenant &&
                    job->status().spare_bytes != 0;
           });
  };
  wire::ToWorker request;
  request.set_drop_spares(true);
  for (const auto& job : keepers()) {
    if (job) job->worker().Send(request).IgnoreError();
  }
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  while (!fits() && !keepers().empty() && std::chrono::steady_clock::now() < deadline)
    changed_.wait_for(lock, 5ms);
}

bool JobTable::Reserve(RunningJob& job, uint64_t bytes) {
  const Caller& caller = job.terms.caller;
  std::string exceeded;
  const auto fits_in = [&](const Account& payer) REQUIRES_LOCK(mutex_) {
    const std::optional<uint64_t> quota = settings_.QuotaOf(payer).memory;
    // A job can be over a quota that came later, and may always shrink.
    if (!quota || bytes <= job.owner->ReservedBytes()) return true;
    uint64_t total = std::min(bytes, *quota + 1);
    for (const auto& [id, other] : jobs_) {
      if (other != job.owner && payer.PaysFor(other->terms.caller))
        total += std::min(other->ReservedBytes(), *quota);
    }
    if (total > *quota) exceeded = absl::StrCat(payer.kind(), "'s quota of ", FormatSize(*quota));
    return total <= *quota;
  };
  const auto fits = [&]() REQUIRES_LOCK(mutex_) {
    return std::ranges::all_of(caller.Payers(), fits_in);
  };
  MutexLock lock(mutex_);
  if (!fits()) ReclaimSpares(job, lock, fits);
  if (AwaitRoom(caller.tenant, lock, fits)) {
    if (job.reserved_bytes.exchange(bytes) > bytes) changed_.notify_all();
    return true;
  }
  Refused(absl::StrCat("job ", job.terms.id, " of ", caller.tenant),
          absl::ResourceExhaustedError("more memory would exceed the " + exceeded))
      .IgnoreError();
  return false;
}

std::shared_ptr<Job> JobTable::FindPresent(const Caller& caller, uint64_t id) const {
  const MutexLock lock(mutex_);
  const auto found = jobs_.find(id);
  return found != jobs_.end() && caller.MaySee(found->second->terms.caller) ? found->second
                                                                            : nullptr;
}

absl::StatusOr<std::shared_ptr<Job>> JobTable::Find(const Caller& caller, uint64_t id) const {
  if (std::shared_ptr<Job> job = FindPresent(caller, id)) return job;
  ASSIGN_OR_RETURN(const wire::JobSummary ended, FindEnded(caller, id));
  return absl::NotFoundError(absl::StrCat("job ", id, " has ended: ", ended.end_reason()));
}

absl::StatusOr<std::shared_ptr<Job>> JobTable::FindByTicket(const std::string& ticket) const {
  const auto matches = [&](const std::string& own) {
    return own.size() == ticket.size() && CRYPTO_memcmp(own.data(), ticket.data(), own.size()) == 0;
  };
  const MutexLock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if (matches(job->terms.ticket)) return job;
  }
  for (const Ended& ended : history_) {
    if (matches(ended.ticket)) return StatusOfEnd(ended.reason);
  }
  return absl::NotFoundError("the daemon does not know this job; it may have been restarted");
}

std::vector<std::shared_ptr<Job>> JobTable::All() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Job>> jobs;
  jobs.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) jobs.push_back(job);
  return jobs;
}

RunningJobs JobTable::Running() const {
  RunningJobs running;
  for (const auto& job : All()) std::ranges::move(job->workers(), std::back_inserter(running));
  std::ranges::sort(running, {}, &RunningJob::serial);
  return running;
}

void JobTable::AddQuota(const Job& job, wire::JobSummary& summary) const {
  const Quota quota = settings_.QuotaOf(job.terms.caller);
  if (quota.memory) summary.set_memory_quota_bytes(*quota.memory);
  summary.set_priority(
      std::string(kPriorityNames[std::to_underlying(job.terms.PriorityUnder(quota))]));
}

wire::JobSummary JobTable::Summarize(const Job& job) const {
  wire::JobSummary summary = job.Summarize();
  AddQuota(job, summary);
  const std::shared_ptr<RunningJob> running = job.running();
  if (const auto bytes = running ? running->KernelMemoryBytes() : std::nullopt)
    summary.set_kernel_memory_bytes(*bytes);
  return summary;
}

uint64_t JobTable::QuotaLeft(const Account& account) const {
  uint64_t least = UINT64_MAX;
  for (const Account& payer : account.Payers()) {
    const std::optional<uint64_t> quota = settings_.QuotaOf(payer).memory;
    if (!quota) continue;
    uint64_t left = *quota;
    for (const auto& job : All()) {
      if (payer.PaysFor(job->terms.caller) && !job->ending())
        left -= std::min(left, job->ShownBytes());
    }
    least = std::min(least, left);
  }
  return least;
}

std::map<std::string, JobTable::Totals> JobTable::TotalsByTenant() const {
  const MutexLock lock(mutex_);
  std::map<std::string, Totals> totals = totals_;
  for (const auto& [id, job] : jobs_) {
    const wire::JobSummary summary = job->Summarize();
    Totals& own = totals[job->terms.caller.tenant];
    own.Add(summary);
    own.idle_seconds = std::max(own.idle_seconds, summary.idle_seconds());
    own.memory_bytes += summary.memory_bytes();
    own.swapped_bytes += summary.swapped_bytes();
    ++own.jobs;
  }
  return totals;
}

int JobTable::EndAll(const std::function<bool(const Job&)>& matches, const std::string& reason) {
  int ended = 0;
  for (const auto& job : All()) {
    if (!matches(*job)) continue;
    job->End(reason);
    ++ended;
  }
  return ended;
}

bool JobTable::AwaitGone(uint64_t id, std::chrono::milliseconds timeout) const {
  MutexLock lock(mutex_);
  return changed_.wait_for(lock, timeout,
                           [&]() REQUIRES_LOCK(mutex_) { return !jobs_.contains(id); });
}

void JobTable::StopAdmitting() {
  const MutexLock lock(mutex_);
  admitting_ = false;
}

bool JobTable::AwaitEmpty(std::chrono::milliseconds timeout) const {
  MutexLock lock(mutex_);
  return changed_.wait_for(
      lock, timeout, [this]() REQUIRES_LOCK(mutex_) { return admitted_.empty() && jobs_.empty(); });
}

}  // namespace clutch::daemon

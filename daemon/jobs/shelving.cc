// Paused jobs between one daemon's stop and the next one's start.
#include "daemon/config/log.h"
#include "daemon/jobs/mover.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::seconds kTimeToHearNotice{3};

absl::Status PutAway(Job& job, SavedJob& saved) {
  RETURN_IF_ERROR(saved.Complete(job.Record(), job.link, true));
  if (job.terms.shared_memory) RETURN_IF_ERROR(job.link.Deposit(saved.shared_memory));
  saved.Keep();
  return absl::OkStatus();
}

}  // namespace

std::set<uint64_t> Mover::PauseForStop(const Watcher& watcher) {
  std::set<uint64_t> running;
  for (const auto& job : jobs_.All()) {
    if (job->saved() || job->ending()) continue;
    const Result paused = Pause(*job, watcher);
    job->resumes_itself = paused.ok();
    if (!paused.ok() && !job->ending()) running.insert(job->terms.id);
    if (!paused.ok())
      Log(absl::StrCat("job ", job->terms.id, " cannot be paused: ", paused.status().message()));
  }
  return running;
}

void Mover::ResumeAfterStop(const Watcher& watcher) {
  for (const auto& job : jobs_.All()) {
    // Its program may be stopped, and must not hold up the others.
    if (!job->resumes_itself || job->link.WorkerEnd().empty()) continue;
    const Result resumed = Resume(*job, watcher);
    // If that was called off, the next daemon tries.
    if (!resumed.ok() && !watcher({})) return;
    job->resumes_itself = false;
    Log(absl::StrCat("job ", job->terms.id, " ", OutcomeOf(job->terms.id, resumed).text()));
  }
}

void Mover::Shelve() {
  std::vector<std::shared_ptr<Job>> paused = jobs_.All();
  std::erase_if(paused, [](const auto& job) { return !job->saved() || job->ending(); });
  for (const auto& job : paused) job->link.Divert(kAwayNotice);
  const auto deadline = Job::Clock::now() + kTimeToHearNotice;
  for (const auto& job : paused) {
    job->link.AwaitNoticeHeard(deadline);
    const std::shared_ptr<SavedJob> saved = job->saved();
    if (!saved) continue;
    const absl::Status kept = PutAway(*job, *saved);
    job->End(kept.ok() ? kAwayNotice
                       : "the daemon shut down, and could not keep it: " + Message(kept));
  }
}

absl::Status Mover::Unshelve(const std::filesystem::path& folder) {
  const auto saved = std::make_shared<SavedJob>(TemporaryFolder(folder));
  // Otherwise it is left from a daemon that was killed, and goes.
  if (!SavedJob::HasManifest(folder)) return absl::OkStatus();
  const auto load = [&]() -> absl::StatusOr<std::shared_ptr<Job>> {
    ASSIGN_OR_RETURN(const wire::Manifest manifest, saved->ReadManifest());
    auto job = std::make_shared<Job>(manifest.job());
    if (!job->terms.shared_memory)
      RETURN_IF_ERROR(saved->OpenLink(job->link, job->terms.staging_bytes.value_or(0), manifest));
    return job;
  };
  const absl::StatusOr<std::shared_ptr<Job>> loaded = load();
  if (!loaded.ok()) {
    saved->Keep();
    return loaded.status();
  }
  Job& job = **loaded;
  const Caller& caller = job.terms.caller;
  settings_.NoteGroups(caller.tenant, caller.groups);
  job.link.ExpectBack(caller.pid);
  job.Settle(nullptr, saved, job.seats());
  Log(absl::StrCat("job ", job.terms.id, " of ", caller.tenant, " is still paused"));
  jobs_.Insert(*loaded, jobs_.Readmit(caller.tenant, job.terms.id));
  return absl::OkStatus();
}

void Mover::Unshelve() {
  std::error_code ignored;
  if (folder_.empty()) return;
  const std::vector<std::filesystem::path> folders(
      std::filesystem::directory_iterator(folder_, ignored), {});
  for (const std::filesystem::path& folder : folders) {
    if (const absl::Status loaded = Unshelve(folder); !loaded.ok())
      Log(absl::StrCat("the paused job in ", folder.string(),
                       " is left there: ", loaded.message()));
  }
}

}  // namespace clutch::daemon

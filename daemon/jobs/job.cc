#include "daemon/jobs/job.h"

#include <poll.h>

#include "daemon/worker/abi/prompt_thread.h"
#include "proto/base/dates.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::daemon {

Job::Job(const wire::JobRecord& record)
    : terms(Terms::From(record)),
      device_seconds(record.device_seconds()),
      waited_seconds(record.waited_seconds()),
      resumes_itself(record.resumes_itself()),
      recorded{record.device_seconds(), record.peak_memory_bytes()},
      seats_(record.seats()),
      memory_bytes_(record.memory_bytes()),
      peak_memory_bytes_(record.peak_memory_bytes()),
      launches_(record.launches()) {}

wire::JobRecord Job::Record() const {
  wire::JobRecord record;
  terms.WriteTo(record);
  record.set_device_seconds(device_seconds);
  record.set_waited_seconds(waited_seconds);
  record.set_resumes_itself(resumes_itself);
  const MutexLock lock(mutex_);
  *record.mutable_seats() = seats_;
  record.set_peak_memory_bytes(PeakBytes());
  record.set_memory_bytes(running_ ? running_->ShownBytes() : memory_bytes_);
  record.set_launches(running_ ? running_->status().launches.load() : launches_);
  return record;
}

absl::StatusOr<std::shared_ptr<RunningJob>> Job::Assign(std::unique_ptr<WorkerProcess> worker,
                                                        std::shared_ptr<const Inventory> inventory,
                                                        const Settings& settings,
                                                        const wire::Assignment& assignment) {
  if (!waker) return absl::ResourceExhaustedError("the daemon has too many open files");
  auto running =
      std::make_shared<RunningJob>(shared_from_this(), std::move(worker), std::move(inventory));
  running->Apply(settings);
  wire::ToWorker message;
  *message.mutable_assignment() = assignment;
  // A worker that has gone already is found by Supervise().
  running->worker().Send(message, link.WorkerEnd()).IgnoreError();
  const MutexLock lock(mutex_);
  if (end_reason_) return absl::AbortedError(*end_reason_);
  workers_.push_back(running);
  if (!assignment.restores()) running_ = running;
  waker.Wake();
  return running;
}

void Job::Settle(const std::shared_ptr<RunningJob>& running, std::shared_ptr<SavedJob> saved,
                 Seats seats) {
  std::shared_ptr<RunningJob> left;
  {
    const MutexLock lock(mutex_);
    if (end_reason_) return;
    if (running_) {
      memory_bytes_ = running_->ShownBytes();
      peak_memory_bytes_ = PeakBytes();
      launches_ = running_->status().launches;
    }
    left = std::exchange(running_, running);
    saved_.swap(saved);
    seats_ = std::move(seats);
  }
  if (left) left->End("the job has left it");
  // It may have failed since it was ready.
  if (const auto reason = running ? running->end_reason() : std::nullopt) End(*reason);
}

void Job::Dismiss(const std::shared_ptr<RunningJob>& running) {
  running->End("the job has not come to it");
  AwaitReadable(running->worker().pidfd(), kForever);
  const MutexLock lock(mutex_);
  if (running != running_) std::erase(workers_, running);
  waker.Wake();
}

void Job::Step(const RunningJob::Hooks& hooks) {
  RunningJobs live = workers();
  std::erase_if(live, [](const auto& running) { return running->end_reason().has_value(); });
  const ClientLink::Watch client = link.Watched();
  std::vector<pollfd> watched = {{client.fd, POLLIN}, {waker.fd(), POLLIN}};
  for (const auto& running : live)
    watched.insert(watched.end(),
                   {{running->control(), POLLIN}, {running->worker().pidfd(), POLLIN}});
  poll(watched.data(), watched.size(), client.has_deadline ? 100 : -1);

  const std::scoped_lock stepping(step_mutex_);
  if (watched[1].revents != 0) waker.Clear();
  bool heard = false;
  for (auto result = watched.begin() + 2; const auto& running : live) {
    const bool speaks = result++->revents != 0;
    const bool exited = result++->revents != 0;
    heard |= speaks;
    if (speaks) {
      running->Hear(hooks);
    } else if (exited && !running->end_reason()) {
      hooks.check_devices();
      if (!running->end_reason() && running->worker().crashed()) hooks.note_crash(*running);
      const std::string end = running->worker().DescribeEnd();
      running->End(end.empty() ? kProgramExited : end);
    }
  }
  // A worker that ends the job says why before its client can have noticed.
  if (watched[0].revents != 0 && !heard) End(kProgramExited);
  if (const std::optional<std::string> cause = link.Overdue()) End(*cause);
}

wire::JobSummary Job::Supervise(const RunningJob::Hooks& hooks) {
  worker::WakePromptly();
  while (!end_reason()) Step(hooks);
  hooks.review();
  link.Finish();
  const RunningJobs last = workers();
  for (const auto& running : last) AwaitReadable(running->worker().pidfd(), kForever);
  wire::JobSummary summary = Summarize();
  summary.set_queue_depth(0);
  summary.set_ended_at(Timestamp(absl::Now()));

  const std::shared_ptr<SavedJob> removed_last = saved();
  const std::scoped_lock stepping(step_mutex_);
  const MutexLock lock(mutex_);
  workers_.clear();
  running_.reset();
  saved_.reset();
  return summary;
}

void Job::End(const std::string& reason) {
  const std::string shown = Printable(reason, 1024);
  {
    const MutexLock lock(mutex_);
    if (end_reason_) return;
    end_reason_ = shown;
    link.Close(shown);
  }
  for (const auto& running : workers()) running->End(shown);
  waker.Wake();
}

std::optional<std::string> Job::end_reason() const {
  const MutexLock lock(mutex_);
  return end_reason_;
}

wire::OpenReply Job::Introduce() const {
  wire::OpenReply reply;
  reply.set_job(terms.id);
  reply.set_ticket(terms.ticket);
  reply.set_grace_ms(std::min<int64_t>(terms.grace.count(), UINT32_MAX));
  reply.set_memory_limited(terms.first_memory_quota.has_value());
  if (terms.staging_bytes) reply.mutable_bulk()->set_staging_bytes(*terms.staging_bytes);
  return reply;
}

absl::Status Job::Attach(const ClientLink::Stream& stream) {
  return link.Attach(stream, [this](const std::string& reason) { End(reason); });
}

std::shared_ptr<RunningJob> Job::running() const {
  const MutexLock lock(mutex_);
  return running_;
}

std::shared_ptr<SavedJob> Job::saved() const {
  const MutexLock lock(mutex_);
  return saved_;
}

RunningJobs Job::workers() const {
  const MutexLock lock(mutex_);
  return workers_;
}

Seats Job::seats() const {
  const MutexLock lock(mutex_);
  return seats_;
}

uint64_t Job::ReservedBytes() const {
  const MutexLock lock(mutex_);
  uint64_t bytes = saved_ ? memory_bytes_ : 0;
  for (const auto& running : workers_) bytes = std::max<uint64_t>(bytes, running->reserved_bytes);
  return bytes;
}

uint64_t Job::ShownBytes() const {
  const MutexLock lock(mutex_);
  return running_ ? running_->ShownBytes() : memory_bytes_;
}

uint64_t Job::PeakBytes() const {
  if (!running_) return peak_memory_bytes_;
  return std::max(
      {peak_memory_bytes_, running_->status().peak_memory_bytes.load(), running_->ShownBytes()});
}

wire::JobSummary Job::Summarize() const {
  wire::JobSummary summary = SummaryOf(terms.id, terms.caller);
  summary.set_command(terms.command);
  summary.set_carrier(terms.shared_memory   ? "shared memory"
                      : terms.caller.uid    ? "grpc"
                      : terms.staging_bytes ? "tls"
                                            : "grpc over tls");
  summary.set_device_seconds(device_seconds);
  summary.set_waited_seconds(waited_seconds);
  summary.set_age_seconds(Seconds(Clock::now() - terms.started));
  summary.set_started_at(Timestamp(terms.StartDate()));
  if (!terms.host.empty()) summary.set_host(terms.host);
  if (terms.remote_pid != 0) summary.set_remote_pid(terms.remote_pid);
  const MutexLock lock(mutex_);
  summary.set_peak_memory_bytes(PeakBytes());
  if (running_) {
    running_->Summarize(summary);
    if (const char* absence = link.Absence()) summary.set_state(absence);
  } else {
    summary.set_state("paused");
    summary.set_memory_bytes(memory_bytes_);
    summary.set_launches(launches_);
  }
  if (const char* doing = activity) summary.set_state(doing);
  if (end_reason_) {
    summary.set_state("ended");
    summary.set_end_reason(*end_reason_);
  }
  return summary;
}

void Job::Freeze() {
  link.Divert("the daemon is restarting");
  step_mutex_.lock();
}

void Job::Bequeath(wire::Handover::Job& to) {
  link.Bequeath(*to.mutable_link());
  *to.mutable_record() = Record();
  const MutexLock lock(mutex_);
  if (end_reason_) to.set_end_reason(*end_reason_);
  if (running_) running_->Bequeath(*to.mutable_worker());
  if (!saved_) return;
  to.set_saved_folder(saved_->path());
  for (const auto& [key, fd] : saved_->shared_memory) {
    to.add_keys(key);
    to.add_descriptors(daemon::Bequeath(fd.get()));
  }
}

absl::Status Job::Inherit(const wire::Handover::Job& from,
                          std::shared_ptr<const Inventory> inventory) {
  absl::Status linked = link.Inherit(from.link(), terms.caller.pid);
  const MutexLock lock(mutex_);
  if (from.has_saved_folder()) {
    saved_ = std::make_shared<SavedJob>(TemporaryFolder(from.saved_folder()));
    for (const auto [key, fd] : std::views::zip(from.keys(), from.descriptors()))
      saved_->shared_memory.emplace(key, daemon::Inherit(fd));
  }
  if (from.has_worker()) {
    ASSIGN_OR_RETURN(auto worker, WorkerProcess::Inherit(from.worker()));
    running_ = workers_.emplace_back(
        std::make_shared<RunningJob>(shared_from_this(), std::move(worker), std::move(inventory)));
    running_->Inherit(from.worker());
  }
  return from.has_end_reason() ? absl::AbortedError(from.end_reason()) : linked;
}

}  // namespace clutch::daemon

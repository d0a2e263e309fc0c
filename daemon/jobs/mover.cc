#include "daemon/jobs/mover.h"

#include <poll.h>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "daemon/config/log.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

// Beside its memory's contents: its programs, its rings and what it has not submitted.
constexpr uint64_t kMostOtherBytes = kMaxMessageBytes + (uint64_t{128} << 20);
constexpr std::chrono::seconds kTimeToRejoin{3};

}  // namespace

wire::Outcome OutcomeOf(uint64_t job, const Mover::Result& result) {
  wire::Outcome outcome;
  outcome.set_job(job);
  outcome.set_failed(!result.ok());
  outcome.set_text(Printable(result.ok() ? *result : Message(result.status()), 2048));
  Log(absl::StrCat("job ", job, result.ok() ? " " : " stays as it is: ", outcome.text()));
  return outcome;
}

Mover::Operation::Operation(Mover& mover, Watcher watcher, std::function<void()> cancel)
    : cancel(std::move(cancel)), mover_(mover), watcher_(std::move(watcher)) {
  const MutexLock lock(mover.mutex_);
  mover.operations_.insert(this);
}

Mover::Operation::~Operation() {
  if (job_ != nullptr) job_->activity = nullptr;
  const MutexLock lock(mover_.mutex_);
  mover_.operations_.erase(this);
  mover_.changed_.notify_all();
}

absl::Status Mover::Operation::Claim(Job& job, const char* activity) {
  if (const char* other = nullptr; !job.activity.compare_exchange_strong(other, activity))
    return absl::FailedPreconditionError(absl::StrCat("it is ", other, " already"));
  job_ = &job;
  return Tell("starting");
}

absl::Status Mover::Operation::Tell(const std::string& doing, uint64_t done_bytes,
                                    uint64_t total_bytes) const {
  {
    const MutexLock lock(mover_.mutex_);
    RETURN_IF_ERROR(mover_.closed_);
  }
  if (const auto reason = job_ != nullptr ? job_->end_reason() : std::nullopt)
    return absl::AbortedError("it has ended: " + *reason);
  wire::Stage stage;
  stage.set_job(job_ != nullptr ? job_->terms.id : 0);
  stage.set_doing(doing);
  stage.set_done_bytes(std::min(done_bytes, total_bytes));
  stage.set_total_bytes(total_bytes);
  return watcher_(stage) ? absl::OkStatus() : absl::CancelledError("the command was interrupted");
}

void Mover::Close(const std::string& why) {
  MutexLock lock(mutex_);
  closed_ = absl::AbortedError(why);
  for (const Operation* operation : operations_) {
    if (operation->cancel) operation->cancel();
  }
  changed_.wait(lock, [this]() REQUIRES_LOCK(mutex_) { return operations_.empty(); });
}

absl::StatusOr<std::shared_ptr<RunningJob>> Mover::WorkerOf(const Job& job) {
  if (std::shared_ptr<RunningJob> running = job.running()) return running;
  return absl::FailedPreconditionError(job.end_reason() ? "it has ended"
                                                        : "it is paused; resume it first");
}

uint64_t Mover::DiskLimit(std::optional<uint64_t> memory_bytes) const {
  const uint64_t room = SavedJob::RoomUnder(folder_);
  return memory_bytes && *memory_bytes < room ? std::min(*memory_bytes + kMostOtherBytes, room)
                                              : room;
}

absl::StatusOr<std::shared_ptr<SavedJob>> Mover::Save(RunningJob& running,
                                                      const Operation& operation) {
  if (folder_.empty()) return absl::FailedPreconditionError("a private daemon saves no job");
  ASSIGN_OR_RETURN(std::shared_ptr<SavedJob> saved, SavedJob::Create(folder_));
  ASSIGN_OR_RETURN(const std::vector<Fd> files, saved->OpenFiles(worker::kSavedFiles, true));
  const uint64_t room = DiskLimit(std::nullopt);
  wire::ToWorker errand;
  errand.mutable_save()->set_max_bytes(room);
  const worker::StatusPage& page = running.status();
  absl::Cleanup go_on = [&] { running.Proceed(); };
  ASSIGN_OR_RETURN(saved->shared_memory, running.RunErrand(errand, files, [&] {
    return operation.Tell(page.contents_bytes == 0 ? "waiting for its commands to end" : "saving",
                          page.copied_bytes, page.contents_bytes);
  }));
  const uint64_t bytes = saved->DiskBytes();
  if (bytes > room || bytes - std::min(bytes, kMostOtherBytes) > running.HeldBytes())
    return absl::ResourceExhaustedError("its worker saved more than the job holds");
  std::move(go_on).Cancel();
  return saved;
}

absl::StatusOr<Mover::Successor> Mover::Summon(const Job& job) {
  hardware_.CheckHealth();
  Successor successor = {.inventory = hardware_.inventory()};
  ASSIGN_OR_RETURN(successor.worker, pool_.Take(job.terms.caller, successor.inventory));
  return successor;
}

absl::Status Mover::Restore(Job& job, Successor successor, const SavedJob& saved,
                            const Seats& seats, const Operation& operation) {
  ASSIGN_OR_RETURN(const std::vector<Fd> files, saved.OpenFiles(worker::kSavedFiles, false));
  wire::Assignment assignment;
  assignment.set_restores(true);
  for (const wire::Seat& seat : seats)
    (*assignment.mutable_devices())[seat.seen().id()] = seat.device();
  ASSIGN_OR_RETURN(
      const std::shared_ptr<RunningJob> running,
      job.Assign(std::move(successor.worker), successor.inventory, settings_, assignment));
  jobs_.NoteChange(job);
  absl::Cleanup dismiss = [&] { job.Dismiss(running); };
  worker::StatusPage& page = running->status();
  // Also those where it has no context just now.
  for (const wire::Seat& seat : seats) {
    if (seat.used()) page.devices |= worker::BitOf(seat.device());
  }
  const auto goes_on = [&] {
    return operation.Tell(page.ask.number != 0       ? "waiting for room on the device"
                          : page.contents_bytes == 0 ? "making its objects"
                                                     : "loading",
                          page.copied_bytes, page.contents_bytes);
  };
  RETURN_IF_ERROR(worker::SendInBatches(
      worker::Borrow(saved.shared_memory),
      [&](const wire::KeyedDescriptors& batch, std::span<const int> fds) {
        wire::ToWorker message;
        *message.mutable_descriptors() = batch;
        while (!AwaitEvent(running->worker().control(), POLLOUT, std::chrono::milliseconds(50)))
          RETURN_IF_ERROR(goes_on());
        return running->worker().Send(message, fds);
      }));
  wire::ToWorker errand;
  errand.mutable_restore();
  RETURN_IF_ERROR(running->RunErrand(errand, files, goes_on).status());
  RETURN_IF_ERROR(saved.RemoveManifest());
  std::move(dismiss).Cancel();

  const std::shared_ptr<RunningJob> left = job.running();
  job.Settle(running, nullptr, seats);
  running->Proceed();
  if (left) job.Dismiss(left);
  return absl::OkStatus();
}

Mover::Result Mover::Pause(Job& job, const Watcher& watcher) {
  Operation operation(*this, watcher);
  RETURN_IF_ERROR(operation.Claim(job, "pausing"));
  const std::shared_ptr<RunningJob> running = job.running();
  if (!running) return "is paused already";
  ASSIGN_OR_RETURN(std::shared_ptr<SavedJob> saved, Save(*running, operation));
  job.Settle(nullptr, std::move(saved), SeatsOf(job));
  job.Dismiss(running);
  if (const auto reason = job.end_reason()) return absl::AbortedError("it has ended: " + *reason);
  return "is paused";
}

Mover::Result Mover::Resume(Job& job, const Watcher& watcher) {
  Operation operation(*this, watcher);
  RETURN_IF_ERROR(operation.Claim(job, "resuming"));
  const std::shared_ptr<SavedJob> saved = job.saved();
  if (!saved) return "is not paused";
  for (const auto deadline = Job::Clock::now() + kTimeToRejoin; job.link.WorkerEnd().empty();) {
    RETURN_IF_ERROR(operation.Tell("waiting for its program"));
    if (Job::Clock::now() > deadline)
      return absl::FailedPreconditionError(
          "its program has not found this daemon yet; it may be stopped");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  RETURN_IF_ERROR(placement_.CheckUndrained(job.terms.caller));
  ASSIGN_OR_RETURN(const Seats seats,
                   Reseat(job.seats(), placement_.Candidates(job.terms.caller), {Match::kCapable}));
  ASSIGN_OR_RETURN(Successor successor, Summon(job));
  RETURN_IF_ERROR(Restore(job, std::move(successor), *saved, seats, operation));
  return "goes on, on " + NameUsedDevices(seats);
}

absl::Status Mover::CheckTarget(const Job& job, uint64_t device) const {
  const std::string name = absl::StrCat("device ", device);
  if (hardware_.inventory()->Find(device) == nullptr)
    return absl::NotFoundError("there is no " + name);
  if (!(settings_.QuotaOf(job.terms.caller).devices & worker::BitOf(device)))
    return absl::PermissionDeniedError(
        absl::StrCat("its ", job.terms.caller.kind(), " may not use ", name));
  return settings_.drained_devices & worker::BitOf(device)
             ? absl::FailedPreconditionError(name + " is drained")
             : absl::OkStatus();
}

Mover::Result Mover::MoveToDevice(Job& job, uint64_t device, const Watcher& watcher) {
  Operation operation(*this, watcher);
  RETURN_IF_ERROR(operation.Claim(job, "moving"));
  ASSIGN_OR_RETURN(const std::shared_ptr<RunningJob> running, WorkerOf(job));
  if (device != 0) RETURN_IF_ERROR(CheckTarget(job, device));
  if (device != 0 && running->status().devices == worker::BitOf(device))
    return absl::StrCat("is on device ", device, " already");
  const auto reseat = [&] {
    return Reseat(SeatsOf(job), placement_.Candidates(job.terms.caller), {.device = device});
  };
  RETURN_IF_ERROR(reseat().status());
  ASSIGN_OR_RETURN(Successor successor, Summon(job));
  ASSIGN_OR_RETURN(const std::shared_ptr<SavedJob> saved, Save(*running, operation));
  const absl::Cleanup go_on = [&] { running->Proceed(); };
  // It may have come to another device meanwhile.
  ASSIGN_OR_RETURN(const Seats seats, reseat());
  RETURN_IF_ERROR(Restore(job, std::move(successor), *saved, seats, operation));
  return "has moved to " + NameUsedDevices(seats);
}

}  // namespace clutch::daemon

// Empties devices: to others of this daemon where that can be, and else to other daemons.
#include <future>

#include "daemon/config/log.h"
#include "daemon/jobs/mover.h"

namespace clutch::daemon {
namespace {

// One job's long kernel holds up no other, and the disk is not asked for all their memory at once.
constexpr size_t kMovesAtOnce = 4;

}  // namespace

Mover::Result Mover::Evacuate(Job& job, const Watcher& watcher) {
  const bool has_devices = placement_.CheckUndrained(job.terms.caller).ok();
  Result here = has_devices ? MoveToDevice(job, 0, watcher) : Result();
  if (here.ok()) return here;
  Result elsewhere = job.ending() ? Result() : MoveToServer(job, "", watcher);
  if (!elsewhere.ok() && job.ending()) return "has ended";
  if (elsewhere.ok() || !has_devices) return elsewhere;
  if (job.terms.shared_memory || here.status() == elsewhere.status()) return here;
  return absl::FailedPreconditionError(Message(here.status()) + "; and " +
                                       Message(elsewhere.status()));
}

absl::Status Mover::Drain(const wire::DrainRequest& request, const Watcher& watcher) {
  const uint64_t device = request.device();
  if (device > hardware_.inventory()->names.size())
    return absl::NotFoundError(absl::StrCat("there is no device ", device));
  const uint64_t devices = device != 0 ? worker::BitOf(device) : UINT64_MAX;
  if (request.undo()) {
    settings_.drained_devices &= ~devices;
  } else {
    settings_.drained_devices |= devices;
  }
  Log(absl::StrCat(device != 0 ? absl::StrCat("device ", device) : "the daemon",
                   request.undo() ? " admits jobs again" : " is being drained"));
  for (const auto& running : jobs_.Running()) running->Apply(settings_);
  if (request.undo()) return absl::OkStatus();

  Mutex mutex;
  std::set<uint64_t> tried;
  bool watched = true;
  const Watcher tell = [&](const wire::Stage& stage) {
    const MutexLock lock(mutex);
    return watched = watched && watcher(stage);
  };
  const auto next_job = [&]() -> std::shared_ptr<Job> {
    const MutexLock lock(mutex);
    for (const auto& running : jobs_.Running()) {
      if (watched && (running->status().devices & devices) != 0 && !running->ending() &&
          tried.insert(running->terms.id).second)
        return running->owner;
    }
    return nullptr;
  };
  std::vector<std::future<void>> threads;
  threads.reserve(kMovesAtOnce);
  for (size_t i = 0; i < kMovesAtOnce; ++i) {
    threads.push_back(std::async(std::launch::async | std::launch::deferred, [&] {
      while (const std::shared_ptr<Job> job = next_job()) {
        wire::Stage stage;
        *stage.mutable_outcome() = OutcomeOf(job->terms.id, Evacuate(*job, tell));
        if (job->ending()) jobs_.AwaitGone(job->terms.id, std::chrono::seconds(3));
        tell(stage);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  return absl::OkStatus();
}

}  // namespace clutch::daemon

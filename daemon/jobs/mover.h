// Pauses, resumes and moves jobs. Each is some of the same steps: a worker saves the job, another
// restores it, and only then does the job leave where it was. So a failure changes nothing.
#pragma once

#include "daemon/jobs/placement.h"
#include "daemon/jobs/seats.h"

namespace clutch::daemon {

// Told how far a command has come. False if its caller has gone.
using Watcher = std::function<bool(const wire::Stage&)>;

// One of the two calls by which a client takes its job to another daemon.
struct Courier {
  absl::StatusOr<wire::Shipment> Expect(wire::Shipment::StepCase step) const;
  absl::Status Send(const wire::Shipment& shipment) const;

  std::function<bool(wire::Shipment*)> read;
  std::function<bool(const wire::Shipment&)> write;
  std::function<void()> cancel;
  std::function<bool()> cancelled;
};

class Mover {
 public:
  // How it went, as Outcome.text has it.
  using Result = absl::StatusOr<std::string>;

  // With an empty `folder`, no job can be saved.
  Mover(Settings& settings, Hardware& hardware, WorkerPool& pool, JobTable& jobs,
        Placement& placement, std::filesystem::path folder)
      : settings_(settings),
        hardware_(hardware),
        pool_(pool),
        jobs_(jobs),
        placement_(placement),
        folder_(std::move(folder)) {}

  Result Pause(Job& job, const Watcher& watcher);
  Result Resume(Job& job, const Watcher& watcher);
  // With zero, off the devices that are drained.
  Result MoveToDevice(Job& job, uint64_t device, const Watcher& watcher);

  // In shipping.cc. With no `server`, to any that its program has.
  Result MoveToServer(Job& job, const std::string& server, const Watcher& watcher);
  absl::Status Export(Job& job, const Courier& courier);
  absl::Status Import(const Caller& caller, const Courier& courier);

  // In draining.cc. The watcher gets each job's outcome.
  absl::Status Drain(const wire::DrainRequest& request, const Watcher& watcher);

  // Calls off all that is under way, waits for that, and starts nothing more.
  void Close(const std::string& why);

  // In shelving.cc: leaves the paused jobs to the next daemon, and takes those of the last.
  void Shelve();
  void Unshelve();
  // Returns the jobs that cannot be paused. The second call resumes the others, also in the next
  // daemon, if their programs have found it.
  std::set<uint64_t> PauseForStop(const Watcher& watcher);
  void ResumeAfterStop(const Watcher& watcher);

 private:
  // A command while it is under way. A job has one at a time.
  class Operation {
   public:
    Operation(Mover& mover, Watcher watcher, std::function<void()> cancel = nullptr);
    Operation(const Operation&) = delete;
    Operation& operator=(const Operation&) = delete;
    ~Operation();

    absl::Status Claim(Job& job, const char* activity);
    // Fails if it must stop.
    absl::Status Tell(const std::string& doing, uint64_t done_bytes = 0,
                      uint64_t total_bytes = 0) const;

    const std::function<void()> cancel;

   private:
    Mover& mover_;
    const Watcher watcher_;
    Job* job_ = nullptr;
  };

  // A worker that has not been given the job yet.
  struct Successor {
    std::unique_ptr<WorkerProcess> worker;
    std::shared_ptr<const Inventory> inventory;
  };
  // A move to another daemon, between its command and the client's call.
  struct Departure;

  static absl::StatusOr<std::shared_ptr<RunningJob>> WorkerOf(const Job& job);
  // On success the worker waits, until the job leaves it or Proceed() is called.
  absl::StatusOr<std::shared_ptr<SavedJob>> Save(RunningJob& running, const Operation& operation);
  absl::StatusOr<Successor> Summon(const Job& job);
  // Has the job go on in the successor.
  absl::Status Restore(Job& job, Successor successor, const SavedJob& saved, const Seats& seats,
                       const Operation& operation);
  absl::Status CheckTarget(const Job& job, uint64_t device) const;
  // The most that a job which holds this much can need on disk, within the room there.
  uint64_t DiskLimit(std::optional<uint64_t> memory_bytes) const;

  Result Ship(Job& job, Departure& departure, const Courier& courier);
  Result Evacuate(Job& job, const Watcher& watcher);
  absl::Status Unshelve(const std::filesystem::path& folder);

  Settings& settings_;
  Hardware& hardware_;
  WorkerPool& pool_;
  JobTable& jobs_;
  Placement& placement_;
  const std::filesystem::path folder_;

  Mutex mutex_;
  std::condition_variable changed_;
  std::set<const Operation*> operations_ ABSL_GUARDED_BY(mutex_);
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  // By job.
  std::map<uint64_t, Departure*> departures_ ABSL_GUARDED_BY(mutex_);
};

// Says what could not be done, and why, if that is so.
wire::Outcome OutcomeOf(uint64_t job, const Mover::Result& result);

}  // namespace clutch::daemon

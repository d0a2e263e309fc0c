// Programs that wait for a job's slot and for memory, first come first served.
//
// Once served, a program has a reservation until it ends. Its jobs take turns in that slot, and
// later programs wait as if it held all the memory that it asked for.
#pragma once

#include "daemon/jobs/placement.h"

namespace clutch::daemon {

class WaitingLine {
 public:
  WaitingLine(const Settings& settings, const Hardware& hardware, JobTable& jobs,
              Placement& placement)
      : settings_(settings), hardware_(hardware), jobs_(jobs), placement_(placement) {}

  // Calls `tell` several times a second with where the caller stands, until that returns false.
  absl::Status Wait(const Caller& caller, const wire::WaitRequest& request,
                    const std::function<bool(const wire::WaitReply&)>& tell);
  // For a job that is opening: its reservation's slot, if that is free. Those who wait are served
  // first.
  JobTable::Slot SlotFor(const Caller& caller, const std::string& reservation);

  // Those that still wait, as jobs.
  std::vector<wire::JobSummary> List(const Caller& caller) const;
  // Ends the waits of those that match.
  int Dismiss(const std::function<bool(uint64_t id, const Caller&)>& matches,
              const std::string& reason);

  // Around a restart, which cuts their calls. Inherit() returns the reservations' slots.
  void Bequeath(wire::Handover& to) const;
  std::map<std::string, JobTable::Slot> Inherit(const wire::Handover& from);

 private:
  struct Entry {
    uint64_t id;
    Caller caller;
    wire::WaitRequest request;
    Job::Clock::time_point since = Job::Clock::now();
    absl::Status failure;
    // Null while it waits.
    JobTable::Slot slot;
    wire::WaitReply reply;
    // Set while it has no call.
    std::optional<Job::Clock::time_point> expires;
  };
  struct Room;

  absl::Status CheckPossible(const Entry& entry, const Inventory& inventory) const;
  Room MeasureRoom(const Inventory& inventory) const REQUIRES_LOCK(mutex_);
  void Serve(Entry& entry, const Inventory& inventory, Room& room);
  absl::StatusOr<std::list<Entry>::iterator> Join(const Caller& caller,
                                                  const wire::WaitRequest& request)
      REQUIRES_LOCK(mutex_);
  void Advance() REQUIRES_LOCK(mutex_);

  const Settings& settings_;
  const Hardware& hardware_;
  JobTable& jobs_;
  Placement& placement_;
  mutable Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  Job::Clock::time_point advanced_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

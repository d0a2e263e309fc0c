// Keeps a CPU driver's threads from preempting whoever wakes them, while the machine is not busy.
//
// Otherwise each of a run of small commands costs two switches, on a core where the program or the
// worker was about to bring the next and then yield. Beside work that does not yield, a thread that
// cannot preempt would wait for milliseconds, so there they are ordinary threads.
#pragma once

#include <sched.h>

namespace clutch::worker {

class DriverThreads {
 public:
  // After each of the worker's waits.
  void NoteWait(bool machine_is_busy);

 private:
  // Whoever has chosen another policy for the daemon keeps that.
  const bool adjustable_ = sched_getscheduler(0) == SCHED_OTHER;
  int calm_waits_ = 0;
  bool deferring_ = false;
};

}  // namespace clutch::worker

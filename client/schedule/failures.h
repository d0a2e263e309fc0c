// The one rule for a context's failures: whatever follows a failed command fails, until the program
// has been told.
//
// The graph passes a failure along the edges of unfinished commands. This keeps it from then on,
// for the commands that would have had such an edge. The program is told of a command, and so of
// all that it was behind in its queue, when a blocking call, a wait or a query gives its error.
// A mere query does not quiet a clFinish that comes next, since programs poll without looking at
// the sign. What the program has cancelled itself, through a user event, needs no telling.
#pragma once

#include <map>

#include "client/platform/context.h"

namespace clutch::client {

class Command;

class Failures {
 public:
  // A failure that all commands from a sequence number on inherit.
  struct Untold {
    cl_int error = CL_SUCCESS;
    uint64_t from = 0;
  };

  class OfQueue {
    friend class Failures;

    Untold barrier_;
    // By sequence number: those that only a command which covers the queue inherits.
    std::map<uint64_t, cl_int> others_;
    uint64_t latest_ = 0;
    // Of the latest command, if only a query has told of it.
    cl_int queried_ = CL_SUCCESS;
  };

  explicit Failures(Context& context) : context_(context) {}

  // For each command, once it has its place and when it finishes.
  void Admit(Command& command);
  void Retire(const Command& command);
  // The program is about to learn how this finished command ended.
  void Tell(const Command& command, bool by_query = false) MAY_UNLOCK;

 private:
  Context& context_;
  // Of a write whose call had returned.
  Untold early_write_;
};

}  // namespace clutch::client

// Serves the companion socket, on which an ICD lists devices and opens a job without gRPC.
#pragma once

#include <future>
#include <list>

#include "daemon/rpc/services.h"

namespace clutch::daemon {

// For one thread.
class Companion {
 public:
  explicit Companion(Core core) : core_(std::move(core)) {}
  // Cuts short the connections that are still opening.
  ~Companion();

  // Serves the connection on a thread of its own, or refuses it if its user has too many.
  void Add(Fd connection);
  void ForgetServed();
  bool empty() const { return openings_.empty(); }

 private:
  struct Opening {
    uid_t uid;
    Fd connection;
    std::future<void> served;
  };

  const Core core_;
  std::list<Opening> openings_;
};

}  // namespace clutch::daemon

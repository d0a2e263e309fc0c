// Serves gRPC on the unix socket. gRPC cannot tell a handler who is at the other end of one, so
// each user who is connected has an endpoint, which gets only that user's connections.
#pragma once

#include <map>

#include "daemon/rpc/endpoint.h"

namespace clutch::daemon {

// For one thread.
class UserEndpoints {
 public:
  explicit UserEndpoints(Core core) : core_(std::move(core)) {}

  // Closes it if it is past a limit.
  void Add(Fd connection);
  // Stops the endpoints that have had no connection for a while.
  void StopIdle();
  void ReportNotServing();
  bool empty() const { return users_.empty(); }

 private:
  using Clock = std::chrono::steady_clock;

  // gRPC closes a connection without a word. Its inode tells whether the descriptor is still that.
  struct Connection {
    int fd;
    ino_t inode;
  };
  struct User {
    void ForgetClosed();

    std::unique_ptr<Endpoint> endpoint;
    std::vector<Connection> connections;
    Clock::time_point last_connected;
  };

  absl::Status Admit(const Caller& caller, Fd connection);

  const Core core_;
  // By id, and by whether they are administrators: that depends on a process's groups.
  std::map<std::pair<uid_t, bool>, User> users_;
  bool serving_ = true;
};

}  // namespace clutch::daemon

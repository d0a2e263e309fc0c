// Tells gRPC handlers who is at the other end of a unix socket.
//
// gRPC shows a handler only its connection's descriptor number, and a call can outlive its
// connection, whose number the next one then gets. So each user has a block of numbers, and a
// connection is moved into its user's block before gRPC sees it. The block's size is also that
// user's limit of connections.
#pragma once

#include <sys/socket.h>

#include <mutex>
#include <vector>

#include "daemon/caller.h"
#include "daemon/config.h"
#include "proto/fd.h"

namespace clutch::daemon {

ucred CredentialsOf(int connection);

class LocalPeers {
 public:
  explicit LocalPeers(const Settings& settings);

  // The same connection under its new number, or why it is refused.
  absl::StatusOr<Fd> Admit(const Fd& connection);
  // `peer` is what gRPC calls the connection: "fd:N".
  absl::StatusOr<Caller> Identify(const std::string& peer) const;

 private:
  struct Block {
    uid_t uid;
    bool administrator;
    std::string tenant;
    std::chrono::steady_clock::time_point last_used;
  };

  bool IsAdministrator(int connection, uid_t uid, gid_t gid) const;
  int FirstOf(size_t block) const { return first_fd_ + static_cast<int>(block) * block_size_; }
  std::optional<size_t> FindUnusedBlock() const;

  const Settings& settings_;
  int first_fd_;
  int block_size_;
  size_t max_blocks_;
  mutable std::mutex mutex_;
  std::vector<Block> blocks_;
};

}  // namespace clutch::daemon

// Reaches a daemon, and opens a job on it over one of the two carriers.
#pragma once

#include <memory>

#include "proto/channel.h"
#include "proto/jobs_lite.pb.h"

namespace clutch {
class Server;
}

namespace clutch::client {

// What lies behind a job's channel.
class Carrier {
 public:
  virtual ~Carrier() = default;
  // Once the channel has closed: why.
  virtual std::string EndCause() = 0;
  // Once the channel is shut down: lets the daemon learn that the client left on purpose.
  virtual void Leave() {}
  // In a forked child.
  virtual void Abandon() {}
};

struct OpenedJob {
  uint64_t id = 0;
  Channel channel;
  std::unique_ptr<Carrier> carrier;
};

class Connection {
 public:
  // Contacts the environment's daemons in parallel. Each that fails costs a line on standard error.
  static std::vector<std::unique_ptr<Connection>> ContactAll();
  // Call before a fork, and in the child. gRPC does not survive a fork that finds it running.
  static void NoteFork(bool in_child);

  Connection(const Server& server, wire::Catalog catalog, std::shared_ptr<void> channel);
  ~Connection();

  const std::string& address() const;
  bool local() const;
  bool shares_memory() const;
  const wire::Catalog& catalog() const { return catalog_; }

  absl::StatusOr<OpenedJob> OpenJob();

 private:
  std::unique_ptr<Server> server_;
  wire::Catalog catalog_;
  // Kept from a remote daemon's first contact, to save a TLS handshake.
  std::shared_ptr<void> channel_;
};

}  // namespace clutch::client

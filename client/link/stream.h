#pragma once

#include "client/link/bulk_dialer.h"
#include "proto/dial/servers.h"
#include "proto/jobs_lite.grpc.pb.h"
#include "proto/transport/bridge.h"

namespace clutch::link {

// The daemon that has the job.
struct Home {
  // Carries the bridge over one stream, for which it may take that long to connect. Gives the
  // daemon's status, or why the stream broke.
  absl::Status Attach(Bridge& bridge, std::chrono::milliseconds connect_time);

  Server server;
  wire::OpenReply job;
  // Set if it has bulk connections. Otherwise the first stream takes `channel`.
  std::unique_ptr<BulkDialer> dialer;
  Server::Channel channel;
};

// Carries a job over one stream after another until it ends, and then tells the program why. The
// job ends at the latest when `program`, a socket, does. `request` is what opened it.
void CarryStream(Home home, const wire::OpenRequest& request, Bridge& bridge, const Fd& program);

}  // namespace clutch::link

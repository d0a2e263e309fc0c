#pragma once

#include "client/link/bulk_dialer.h"
#include "proto/dial/servers.h"
#include "proto/jobs_lite.grpc.pb.h"
#include "proto/transport/bridge.h"

namespace clutch::link {

// Carries the bridge over one stream, for which it may take that long to connect. Gives the
// daemon's status, or why the stream broke.
using Attach = std::function<absl::Status(const std::string& ticket, Bridge& bridge,
                                          std::chrono::milliseconds connect_time)>;

// The first stream takes `channel`.
Attach OverGrpc(const Server& server, Server::Channel channel);
Attach OverBulkConnections(BulkDialer& dialer);

// Carries a job over one stream after another until it ends, and then tells the program why. The
// job ends at the latest when `program`, a socket, does.
void CarryStream(const Attach& attach, const wire::OpenReply& job, Bridge& bridge,
                 const Fd& program);

}  // namespace clutch::link

#pragma once

#include "proto/dial/servers.h"
#include "proto/jobs_lite.grpc.pb.h"
#include "proto/transport/bridge.h"

namespace clutch::link {

// Carries a job's rings over one stream after another until the job ends, and then tells the
// program why. The job ends at the latest when `program`, a socket, does.
void CarryStream(const Server& server, Server::Channel channel, const wire::OpenReply& job,
                 Bridge& bridge, const Fd& program);

}  // namespace clutch::link

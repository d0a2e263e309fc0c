// A gRPC server with both services, health and reflection.
#pragma once

#include <grpcpp/server.h>

#include "daemon/rpc/services.h"

namespace clutch::daemon {

struct Endpoint {
  std::unique_ptr<grpc::Service> jobs;
  std::unique_ptr<grpc::Service> admin;
  std::unique_ptr<grpc::Server> server;

  ~Endpoint();
  void ReportNotServing() const;
};

// Also gives the port, which the system picks if `address` ends in ":0".
absl::StatusOr<std::unique_ptr<Endpoint>> ListenWithTls(const Core& core,
                                                        const std::string& address, int& port);
// One that listens nowhere, and is given its connections. Its server is null after a failure.
std::unique_ptr<Endpoint> NewEndpoint(const Core& core, const Identify& identify);

}  // namespace clutch::daemon

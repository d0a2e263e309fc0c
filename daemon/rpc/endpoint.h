// A gRPC server with both services, health and reflection.
#pragma once

#include <grpcpp/server.h>

#include <grpcpp/server_builder.h>

#include "daemon/rpc/services.h"

namespace clutch::daemon {

struct Endpoint {
  std::unique_ptr<grpc::Service> jobs;
  std::unique_ptr<grpc::Service> admin;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor;

  ~Endpoint();
  void ReportNotServing() const;
  // For one with TLS, before the handshake.
  void Serve(Fd connection) const;
};

// By a certificate in PEM, whose chain TLS has verified. A refusal is logged.
absl::StatusOr<Caller> RemoteCaller(const Authority& authority, const std::string& certificate,
                                    const std::string& address);

// Each listens nowhere, and is given its connections. Its server is null after a failure.
std::unique_ptr<Endpoint> NewTlsEndpoint(const Core& core,
                                         const Authority::ServerIdentity& identity);
std::unique_ptr<Endpoint> NewEndpoint(const Core& core, const Identify& identify);

}  // namespace clutch::daemon

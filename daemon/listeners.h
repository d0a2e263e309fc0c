// The daemon's sockets: gRPC and its companion locally, and gRPC over mutual TLS.
#pragma once

#include <grpcpp/server.h>

#include "daemon/local_peers.h"
#include "daemon/services.h"

namespace clutch::daemon {

// A gRPC server with both services, health and reflection.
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

class LocalListener {
 public:
  // The caller holds the lock on `path`, so a socket that is there is stale.
  static absl::StatusOr<std::unique_ptr<LocalListener>> Start(const Core& core,
                                                              const std::string& path);
  LocalListener(const Core& core, std::string path);
  // Removes the sockets.
  ~LocalListener();

  const Endpoint& endpoint() const { return *endpoint_; }

 private:
  // A connection to the companion socket that has not shown its ticket yet.
  struct Arrival {
    Fd connection;
    uid_t uid;
    std::chrono::steady_clock::time_point deadline;
  };

  void Run();
  void AcceptRpc();
  void AcceptCompanion();
  void TakeTicket(Arrival arrival);

  JobTable& jobs_;
  const std::string path_;
  LocalPeers peers_;
  std::unique_ptr<Endpoint> endpoint_;
  Fd rpc_socket_;
  Fd companion_socket_;
  std::vector<Arrival> arrivals_;
  Waker stop_;
  std::thread thread_;
};

}  // namespace clutch::daemon

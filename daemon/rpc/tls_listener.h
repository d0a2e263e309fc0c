// The TLS port. Each connection's first record says whether it is for gRPC or a job's bulk
// connection. Neither gets a thread before it has shown a credential.
#pragma once

#include <list>
#include <set>
#include <thread>

#include "daemon/rpc/endpoint.h"
#include "proto/dial/tls.h"

namespace clutch::daemon {

class TlsListener {
 public:
  static absl::StatusOr<std::unique_ptr<TlsListener>> Create(const Core& core,
                                                             const std::string& address,
                                                             const wire::Handover& inherited);
  static absl::StatusOr<TlsSettings> SettingsOf(const Authority::ServerIdentity& identity);
  explicit TlsListener(Core core) : core_(std::move(core)) {}
  ~TlsListener();

  // Until then, connections wait.
  void Start();
  // The system picks it if the address ends in ":0".
  int port() const { return port_; }
  void ReportNotServing() const { endpoint_->ReportNotServing(); }
  // As LocalListener's.
  void Bequeath(wire::Handover& to);

 private:
  // A connection that is not yet known to be gRPC's, or has not finished its handshake.
  struct Newcomer {
    std::chrono::steady_clock::time_point deadline;
    Fd socket;
    std::unique_ptr<TlsSocket> tls;
    int16_t awaited = POLLIN;
    size_t wanted_bytes = 1;
  };

  void Run();
  // Each returns false once the connection is no newcomer any more.
  bool Advance(Newcomer& newcomer, int16_t events);
  bool Sort(Newcomer& newcomer);
  void ServeBulk(std::unique_ptr<TlsSocket> tls);

  const Core core_;
  int port_ = 0;
  std::vector<Fd> listeners_;
  TlsSettings settings_;
  std::unique_ptr<Endpoint> endpoint_;
  Waker stop_;
  std::vector<std::jthread> threads_;

  Mutex mutex_;
  std::condition_variable one_ended_;
  // Each has a thread.
  std::set<int> bulk_sockets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

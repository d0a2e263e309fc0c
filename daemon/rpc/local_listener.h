// The daemon's or a pod's two unix sockets: gRPC's, and its companion.
#pragma once

#include <thread>

#include "daemon/config/handover.h"
#include "daemon/rpc/companion.h"
#include "daemon/rpc/user_endpoints.h"

namespace clutch::daemon {

class LocalListener {
 public:
  // The caller holds the lock on `path`, so a socket that is there is stale.
  static absl::StatusOr<std::unique_ptr<LocalListener>> Create(const Core& core,
                                                               const std::string& path,
                                                               const DescriptorNumbers& inherited);
  static absl::Status CheckSettings(const Config& config);
  LocalListener(const Core& core, std::string path)
      : path_(std::move(path)), endpoints_(core), companion_(core) {}
  // Removes the sockets.
  ~LocalListener();

  // Until then, connections wait.
  void Start() { thread_ = std::thread(&LocalListener::Run, this); }
  void ReportNotServing() { Enter(State::kDraining); }
  // Accepts nothing more, so that new connections wait for the next daemon.
  void Bequeath(DescriptorNumbers& to);

 private:
  enum class State { kServing, kDraining, kStopping };

  void Enter(State state);
  void Run();

  const std::string path_;
  UserEndpoints endpoints_;
  Companion companion_;
  Fd rpc_socket_;
  Fd companion_socket_;
  std::atomic<State> state_ = State::kServing;
  Waker waker_;
  std::thread thread_;
};

}  // namespace clutch::daemon

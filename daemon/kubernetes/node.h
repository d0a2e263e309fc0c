// The daemon's part in a Kubernetes node. It keeps the plugin registered, as kubelets come and go.
#pragma once

#include <grpcpp/server.h>

#include "daemon/kubernetes/plugin.h"

namespace clutch::daemon {

class KubernetesNode {
 public:
  KubernetesNode(const Core& core, const std::filesystem::path& kubelet,
                 const std::filesystem::path& pods)
      : kubelet_(kubelet), sockets_(core, pods), core_(core) {}
  ~KubernetesNode() { StopServing(); }

  PodSockets& sockets() { return sockets_; }
  // After this, no new pod comes.
  void Withdraw() { withdrawn_ = true; }
  // For one thread. Returns how long to wait before the next call.
  std::chrono::milliseconds Tick();

 private:
  absl::Status ServeAndRegister();
  void StopServing();

  const std::filesystem::path kubelet_;
  PodSockets sockets_;
  const Core core_;
  std::atomic<bool> withdrawn_ = false;
  std::unique_ptr<DevicePlugin> plugin_;
  std::unique_ptr<grpc::Server> server_;
  std::chrono::steady_clock::time_point watch_due_;
  absl::Status last_failure_;
};

}  // namespace clutch::daemon

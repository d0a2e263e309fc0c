#include "daemon/kubernetes/node.h"

#include <grpcpp/grpcpp.h>

#include "daemon/config/log.h"
#include "daemon/kubernetes/kubelet.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::milliseconds kRegistrationPeriod{500};
// How long a kubelet has from a registration until it watches the units.
constexpr std::chrono::seconds kTimeToWatch{10};

}  // namespace

void KubernetesNode::StopServing() {
  if (!server_) return;
  server_->Shutdown(std::chrono::system_clock::now());
  server_.reset();
}

absl::Status KubernetesNode::ServeAndRegister() {
  const std::string socket = PluginSocket(kubelet_);
  if (!server_) {
    // A service can be given to only one server.
    plugin_ = std::make_unique<DevicePlugin>(core_, sockets_, kubelet_, withdrawn_);
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("unix:" + socket, grpc::InsecureServerCredentials())
                  .RegisterService(plugin_.get())
                  .BuildAndStart();
    if (!server_) return absl::UnavailableError("cannot listen on " + socket);
  }
  RETURN_IF_ERROR(RegisterPlugin(kubelet_, DevicePlugin::Options()));
  watch_due_ = std::chrono::steady_clock::now() + kTimeToWatch;
  Log(absl::StrCat("registered with the kubelet, for ", kResourceName));
  return absl::OkStatus();
}

std::chrono::milliseconds KubernetesNode::Tick() {
  // A kubelet that starts removes the plugins' sockets.
  if (access(PluginSocket(kubelet_).c_str(), F_OK) != 0) {
    StopServing();
    watch_due_ = {};
  }
  if ((server_ && plugin_->is_watched()) || std::chrono::steady_clock::now() < watch_due_)
    return kRegistrationPeriod;
  const absl::Status registered = ServeAndRegister();
  if (std::exchange(last_failure_, registered) != registered && !registered.ok())
    Log("cannot register with the kubelet yet: " + Message(registered));
  return kRegistrationPeriod;
}

}  // namespace clutch::daemon

#include "daemon/kubernetes/kubelet.h"

#include <ranges>

#include "daemon/kubernetes/device_plugin.grpc.pb.h"
#include "daemon/kubernetes/pod_resources.grpc.pb.h"
#include "proto/base/status_macros.h"
#include "proto/dial/servers.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::seconds kKubeletsAnswerTime{20};

absl::Status CallKubelet(const std::filesystem::path& socket, const Server::Call& call) {
  return Server("unix:" + socket.string()).Contact(call, kKubeletsAnswerTime, true).status();
}

bool HoldsAny(const v1::PodList::Pod& pod, const UnitNames& units) {
  for (const v1::PodList::Container& container : pod.containers()) {
    for (const v1::PodList::Holding& holding : container.holdings()) {
      if (holding.resource() == kResourceName &&
          std::ranges::find_first_of(units, holding.units()) != units.end())
        return true;
    }
  }
  return false;
}

}  // namespace

std::filesystem::path PluginSocket(const std::filesystem::path& kubelet) {
  return kubelet / "device-plugins/clutch.sock";
}

absl::Status RegisterPlugin(const std::filesystem::path& kubelet, const v1beta1::Options& options) {
  v1beta1::Plugin plugin;
  plugin.set_api_version("v1beta1");
  plugin.set_socket_name(PluginSocket(kubelet).filename());
  plugin.set_resource(kResourceName);
  *plugin.mutable_options() = options;
  return CallKubelet(PluginSocket(kubelet).replace_filename("kubelet.sock"),
                     [&](const Server::Channel& channel, grpc::ClientContext& context) {
                       v1beta1::Nothing reply;
                       return v1beta1::Registration::NewStub(channel)->Register(&context, plugin,
                                                                                &reply);
                     });
}

absl::StatusOr<v1::PodList::Pod> FindHolder(const std::filesystem::path& kubelet,
                                            const UnitNames& units) {
  v1::PodList list;
  RETURN_IF_ERROR(CallKubelet(kubelet / "pod-resources/kubelet.sock",
                              [&](const Server::Channel& channel, grpc::ClientContext& context) {
                                return v1::PodResourcesLister::NewStub(channel)->List(&context, {},
                                                                                      &list);
                              }));
  auto holders =
      list.pods() | std::views::filter([&](const auto& pod) { return HoldsAny(pod, units); });
  if (std::ranges::distance(holders) == 1) return holders.front();
  return absl::FailedPreconditionError(absl::StrCat(
      "the kubelet does not say which pod this is. If it is an init container, one of the pod's "
      "other containers must ask for ",
      kResourceName, " too"));
}

}  // namespace clutch::daemon

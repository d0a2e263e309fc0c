// Offers the devices to the kubelet, and gives containers their sockets and the ICD.
#pragma once

#include "daemon/kubernetes/device_plugin.grpc.pb.h"
#include "daemon/kubernetes/pod_sockets.h"

namespace clutch::daemon {

class DevicePlugin final : public v1beta1::DevicePlugin::Service {
 public:
  // `kubelet` is its root folder.
  DevicePlugin(const Core& core, PodSockets& sockets, const std::filesystem::path& kubelet,
               const std::atomic<bool>& withdrawn)
      : core_(core), sockets_(sockets), kubelet_(kubelet), withdrawn_(withdrawn) {}

  bool is_watched() const { return watchers_ != 0; }
  static v1beta1::Options Options();

  grpc::Status GetDevicePluginOptions(grpc::ServerContext*, const v1beta1::Nothing*,
                                      v1beta1::Options* options) override;
  grpc::Status ListAndWatch(grpc::ServerContext* context, const v1beta1::Nothing*,
                            grpc::ServerWriter<v1beta1::Units>* writer) override;
  grpc::Status GetPreferredAllocation(grpc::ServerContext*, const v1beta1::Wishes* wishes,
                                      v1beta1::Choices* choices) override;
  grpc::Status Allocate(grpc::ServerContext*, const v1beta1::Choices* choices,
                        v1beta1::Allocations* allocations) override;
  grpc::Status PreStartContainer(grpc::ServerContext*, const v1beta1::Choice* choice,
                                 v1beta1::Nothing*) override;

 private:
  absl::Status Admit(const UnitNames& units);

  const Core core_;
  PodSockets& sockets_;
  const std::filesystem::path kubelet_;
  const std::atomic<bool>& withdrawn_;
  std::atomic<int> watchers_ = 0;
};

}  // namespace clutch::daemon

// Plays the kubelet to a device plugin. tools/test-cluster has a real one.
#pragma once

#include <grpcpp/grpcpp.h>

#include "daemon/kubernetes/device_plugin.grpc.pb.h"
#include "daemon/kubernetes/pod_resources.grpc.pb.h"
#include "tests/support/site.h"

namespace clutch::test {

// `pod` is what Kubelet::StartPod() returned.
inline Command InPod(const std::filesystem::path& pod, Command command) {
  command.environment["CLUTCH_SERVERS"] = "unix:" + (pod / "clutch.sock").string();
  return command;
}

class Kubelet final : v1beta1::Registration::Service, v1::PodResourcesLister::Service {
 public:
  // Like a real one, it begins by removing the plugins' sockets.
  explicit Kubelet(const std::filesystem::path& root) : plugins_(root / "device-plugins") {
    std::filesystem::remove_all(plugins_);
    grpc::ServerBuilder builder;
    for (const std::filesystem::path& folder : {plugins_, root / "pod-resources"}) {
      std::filesystem::create_directories(folder);
      builder.AddListeningPort("unix:" + folder.string() + "/kubelet.sock",
                               grpc::InsecureServerCredentials());
    }
    server_ = builder.RegisterService(static_cast<v1beta1::Registration::Service*>(this))
                  .RegisterService(static_cast<v1::PodResourcesLister::Service*>(this))
                  .BuildAndStart();
  }

  int registrations() const { return registrations_; }

  Strings HealthyUnits() {
    grpc::ClientContext context;
    v1beta1::Units list;
    const auto plugin = Plugin();
    const auto stream = plugin->ListAndWatch(&context, {});
    stream->Read(&list);
    context.TryCancel();
    Strings healthy;
    for (const auto& unit : list.units()) {
      if (unit.health() == "Healthy") healthy.push_back(unit.id());
    }
    return healthy;
  }

  // Gives a pod that many of the free units. Returns the folder that it would have as /run/clutch.
  std::filesystem::path StartPod(const std::string& pod_namespace, const std::string& name,
                                 int count) {
    v1beta1::Wishes wishes;
    wishes.add_containers()->set_count(count);
    for (const std::string& unit : HealthyUnits()) {
      if (!TakenUnits().contains(unit)) wishes.mutable_containers(0)->add_available(unit);
    }
    v1beta1::Choices choices;
    v1beta1::Allocations allocations;
    v1beta1::Nothing nothing;
    grpc::ClientContext contexts[3];
    if (!Plugin()->GetPreferredAllocation(&contexts[0], wishes, &choices).ok() ||
        !Plugin()->Allocate(&contexts[1], choices, &allocations).ok())
      return {};
    std::unique_lock lock(mutex_);
    v1::PodList::Pod& pod = *pods_.add_pods();
    pod.set_pod_namespace(pod_namespace);
    pod.set_name(name);
    v1::PodList::Holding& holding = *pod.add_containers()->add_holdings();
    holding.set_resource(plugin_.resource());
    *holding.mutable_units() = choices.containers(0).units();
    lock.unlock();
    if (!Plugin()->PreStartContainer(&contexts[2], choices.containers(0), &nothing).ok()) return {};
    return allocations.containers(0).mounts(0).host_path();
  }

  void ForgetPods() {
    const std::scoped_lock lock(mutex_);
    pods_.Clear();
  }

 private:
  std::set<std::string> TakenUnits() {
    const std::scoped_lock lock(mutex_);
    std::set<std::string> taken;
    for (const auto& pod : pods_.pods()) taken.insert_range(pod.containers(0).holdings(0).units());
    return taken;
  }

  std::unique_ptr<v1beta1::DevicePlugin::Stub> Plugin() {
    const std::scoped_lock lock(mutex_);
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    return v1beta1::DevicePlugin::NewStub(
        grpc::CreateCustomChannel("unix:" + (plugins_ / plugin_.socket_name()).string(),
                                  grpc::InsecureChannelCredentials(), arguments));
  }

  grpc::Status Register(grpc::ServerContext*, const v1beta1::Plugin* plugin,
                        v1beta1::Nothing*) override {
    const std::scoped_lock lock(mutex_);
    plugin_ = *plugin;
    ++registrations_;
    return grpc::Status::OK;
  }

  grpc::Status List(grpc::ServerContext*, const v1::PodQuery*, v1::PodList* list) override {
    const std::scoped_lock lock(mutex_);
    *list = pods_;
    return grpc::Status::OK;
  }

  const std::filesystem::path plugins_;
  std::mutex mutex_;
  v1beta1::Plugin plugin_;
  v1::PodList pods_;
  std::atomic<int> registrations_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace clutch::test

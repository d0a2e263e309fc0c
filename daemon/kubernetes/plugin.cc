#include "daemon/kubernetes/plugin.h"

#include "absl/cleanup/cleanup.h"
#include "daemon/config/log.h"
#include "daemon/kubernetes/kubelet.h"
#include "proto/dial/addresses.h"
#include "proto/dial/servers.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::milliseconds kHealthPeriod{200};
// The kubelet marks all units unhealthy when it hears late that an earlier daemon has gone.
constexpr std::chrono::seconds kRepeatPeriod{30};

UnitNames NamesOf(const google::protobuf::RepeatedPtrField<std::string>& units) {
  return {units.begin(), units.end()};
}

// Those of a device that has gone stay, and are not healthy.
void ReviewHealth(const OfferedDevices& offered, uint64_t unhealthy_devices,
                  std::map<std::string, bool>& units) {
  for (auto& [name, healthy] : units) healthy = false;
  for (const auto& [name, device] : offered) {
    for (uint64_t number = 1; number <= device.units; ++number)
      units[UnitName(name, number)] = !(unhealthy_devices & worker::BitOf(device.id));
  }
}

}  // namespace

v1beta1::Options DevicePlugin::Options() {
  v1beta1::Options options;
  options.set_wants_pre_start(true);
  options.set_has_preferences(true);
  return options;
}

grpc::Status DevicePlugin::GetDevicePluginOptions(grpc::ServerContext*, const v1beta1::Nothing*,
                                                  v1beta1::Options* options) {
  *options = Options();
  return grpc::Status::OK;
}

grpc::Status DevicePlugin::ListAndWatch(grpc::ServerContext* context, const v1beta1::Nothing*,
                                        grpc::ServerWriter<v1beta1::Units>* writer) {
  ++watchers_;
  const absl::Cleanup leave = [this] { --watchers_; };
  std::map<std::string, bool> units;
  std::pair<std::shared_ptr<const OfferedDevices>, uint64_t> told;
  for (auto repeat = std::chrono::steady_clock::now(); !context->IsCancelled();
       std::this_thread::sleep_for(kHealthPeriod)) {
    const std::shared_ptr<const OfferedDevices> offered = core_.settings.offered_to_pods();
    const uint64_t unhealthy = withdrawn_ ? UINT64_MAX : core_.settings.drained_devices.load();
    if (told == std::pair(offered, unhealthy) && std::chrono::steady_clock::now() < repeat)
      continue;
    told = {offered, unhealthy};
    repeat = std::chrono::steady_clock::now() + kRepeatPeriod;
    ReviewHealth(*offered, unhealthy, units);
    v1beta1::Units list;
    for (const auto& [name, healthy] : units) {
      v1beta1::Units::Unit& unit = *list.add_units();
      unit.set_id(name);
      unit.set_health(healthy ? "Healthy" : "Unhealthy");
    }
    if (!writer->Write(list)) break;
  }
  return grpc::Status::OK;
}

grpc::Status DevicePlugin::GetPreferredAllocation(grpc::ServerContext*,
                                                  const v1beta1::Wishes* wishes,
                                                  v1beta1::Choices* choices) {
  for (const v1beta1::Wishes::Wish& wish : wishes->containers()) {
    const UnitNames chosen =
        ChooseUnits(NamesOf(wish.available()), NamesOf(wish.required()), wish.count());
    *choices->add_containers()->mutable_units() = {chosen.begin(), chosen.end()};
  }
  return grpc::Status::OK;
}

// The kubelet keeps the answer, also over a reboot. It says whose the units are only later.
grpc::Status DevicePlugin::Allocate(grpc::ServerContext*, const v1beta1::Choices* choices,
                                    v1beta1::Allocations* allocations) {
  for (const v1beta1::Choice& choice : choices->containers()) {
    v1beta1::Allocations::Allocation& allocation = *allocations->add_containers();
    (*allocation.mutable_environment())["CLUTCH_SERVERS"] = SystemAddress();
    const std::filesystem::path client = kPublishedClient;
    const std::pair<std::filesystem::path, std::filesystem::path> mounts[] = {
        {sockets_.FolderOf(NamesOf(choice.units())),
         std::filesystem::path(kSystemSocket).parent_path()},
        {client, client},
        {client / "clutch.icd", "/etc/OpenCL/vendors/clutch.icd"}};
    for (const auto& [from, to] : mounts) {
      v1beta1::Allocations::Mount& mount = *allocation.add_mounts();
      mount.set_host_path(from);
      mount.set_container_path(to);
      mount.set_read_only(true);
    }
  }
  return grpc::Status::OK;
}

absl::Status DevicePlugin::Admit(const UnitNames& units) {
  ASSIGN_OR_RETURN(const v1::PodList::Pod pod, FindHolder(kubelet_, units));
  return sockets_.Open(pod.pod_namespace(), pod.name(), units);
}

grpc::Status DevicePlugin::PreStartContainer(grpc::ServerContext*, const v1beta1::Choice* choice,
                                             v1beta1::Nothing*) {
  const absl::Status admitted = Admit(NamesOf(choice->units()));
  return ToGrpc(admitted.ok() ? admitted : Refused("a container", admitted));
}

}  // namespace clutch::daemon

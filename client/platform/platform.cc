#include "client/platform/platform.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "client/platform/capabilities.h"
#include "client/platform/selection.h"
#include "proto/dial/addresses.h"

namespace clutch::client {
namespace {

bool HasGpu(const std::shared_ptr<Platform>& platform) {
  return !platform->DevicesOfType(CL_DEVICE_TYPE_GPU).empty();
}

std::vector<std::shared_ptr<Platform>>& Platforms() {
  static auto& platforms = *new std::vector<std::shared_ptr<Platform>>;
  return platforms;
}

void AddPlatforms(std::span<const Offer> offers) {
  std::map<const wire::Platform*, std::shared_ptr<Platform>> added;
  for (const auto& [connection, offered, device] : offers) {
    std::shared_ptr<Platform>& platform = added[offered];
    if (!platform) {
      platform = Platforms().emplace_back(std::make_shared<Platform>(
          *connection, ServedPlatformInfo(InfoMap(offered->info()), connection->address())));
    }
    const bool shared = connection->has_shared_memory();
    const HostAccess access = {shared && device->shares_host_memory(),
                               shared && device->uses_host_pointers(),
                               !device->copies_host_pointers(), shared && device->shares_images()};
    platform->devices.push_back(std::make_shared<Device>(
        *platform, device->id(),
        ServedDeviceInfo(InfoMap(device->info()), device->id(), access.works_in_place), access));
  }
}

}  // namespace

void Platform::Discover() {
  static SingleFlight& discovery = *new SingleFlight;
  discovery.Run([]() MAY_UNLOCK {
    const std::vector<Connection*> answered = Connection::ContactMissing();
    AddPlatforms(SelectDevices(answered, !Platforms().empty()));
    // An order that the user gave stands.
    if (ConfiguredDevices().value_or(DeviceChoice()).ids.empty())
      std::stable_partition(Platforms().begin(), Platforms().end(), HasGpu);
  });
}

const std::vector<std::shared_ptr<Platform>>& Platform::All() { return Platforms(); }

Platform& Platform::FromOrDefault(cl_platform_id handle) {
  if (handle == nullptr && All().empty()) Discover();
  return handle == nullptr && !All().empty() ? *All().front() : From(handle);
}

std::vector<Device*> Platform::DevicesOfType(cl_device_type type) const {
  std::vector<Device*> found;
  for (const auto& device : devices) {
    const auto own = device->info.Get<cl_device_type>(CL_DEVICE_TYPE) & ~CL_DEVICE_TYPE_DEFAULT;
    if ((own & type) != 0 || ((type & CL_DEVICE_TYPE_DEFAULT) != 0 && device == devices.front())) {
      found.push_back(device.get());
    }
  }
  return found;
}

Device::Device(Platform& platform, uint64_t id, InfoMap served, HostAccess host_access,
               std::shared_ptr<Device> parent, Session* session)
    : platform(platform),
      id(id),
      info(std::move(served)),
      host_access(host_access),
      parent(std::move(parent)),
      session(session),
      max_work_group_size(info.Get<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE)),
      max_work_item_sizes(info.Get<std::array<size_t, 3>>(CL_DEVICE_MAX_WORK_ITEM_SIZES)),
      local_memory_bytes(info.Get<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
      version(ParseOpenClVersion(info.Text(CL_DEVICE_VERSION))) {}

Device::~Device() {
  if (session != nullptr) session->SendRelease(id);
}

bool Device::HasExtension(std::string_view name) const {
  return absl::StrContains(" " + info.Text(CL_DEVICE_EXTENSIONS) + " ",
                           " " + std::string(name) + " ");
}

FreeMemory Device::QueryFreeMemory() const {
  if (parent) return parent->QueryFreeMemory();
  Connection& connection = platform.connection;
  InfoMap now;
  if (connection.has_session()) {
    wire::Call call;
    call.set_query_free_memory(id);
    now[CL_DEVICE_GLOBAL_FREE_MEMORY_AMD] = connection.OpenSession().Call(call).free_memory();
  } else {
    // A query is no reason to start a job.
    now = connection.DescribeAgain(id);
  }
  return now.Get<FreeMemory>(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD);
}

}  // namespace clutch::client

#include "client/platform/platform.h"

#include <algorithm>

#include "client/platform/capabilities.h"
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

void AddPlatforms(Connection& connection) {
  const std::string& address = connection.address();
  for (const wire::Platform& offered : connection.catalog().platforms()) {
    auto platform = std::make_shared<Platform>(
        connection, ServedPlatformInfo(InfoMap(offered.info()), IsLocal(address) ? "" : address));
    for (const wire::Device& device : offered.devices()) {
      const bool in_place = connection.has_shared_memory() && device.shares_host_memory();
      platform->devices.push_back(std::make_shared<Device>(
          *platform, device.id(), ServedDeviceInfo(InfoMap(device.info()), in_place), in_place,
          connection.has_shared_memory() && device.uses_host_pointers()));
    }
    Platforms().push_back(std::move(platform));
  }
}

}  // namespace

void Platform::Discover() {
  static SingleFlight& discovery = *new SingleFlight;
  discovery.Run([]() MAY_UNLOCK {
    for (Connection* connection : Connection::ContactMissing()) AddPlatforms(*connection);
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

Device::Device(Platform& platform, uint64_t id, InfoMap served, bool works_in_place,
               bool uses_host_pointers, std::shared_ptr<Device> parent, Session* session)
    : platform(platform),
      id(id),
      info(std::move(served)),
      works_in_place(works_in_place),
      uses_host_pointers(uses_host_pointers),
      parent(std::move(parent)),
      session(session),
      max_work_group_size(info.Get<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE)),
      max_work_item_sizes(info.Get<std::array<size_t, 3>>(CL_DEVICE_MAX_WORK_ITEM_SIZES)),
      local_memory_bytes(info.Get<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
      address_bits(info.Get<cl_uint>(CL_DEVICE_ADDRESS_BITS)),
      version(ParseOpenClVersion(info.Text(CL_DEVICE_VERSION))) {}

Device::~Device() {
  if (session != nullptr) session->SendRelease(id);
}

}  // namespace clutch::client

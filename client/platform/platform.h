// Platforms and devices. Each pair of daemon and driver is one platform.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "client/platform/object.h"
#include "client/session/connection.h"
#include "proto/base/free_memory.h"

namespace clutch::client {

class Device;

// How a device reaches the host's pages.
struct HostAccess {
  // It works in place on pages that this process has too.
  bool works_in_place = false;
  // It does so at least for USE_HOST_PTR buffers, even if it has memory of its own.
  bool uses_host_pointers = false;
  // Transfers are faster from pages that it has pinned.
  bool pins_pages = false;
  // It works in place on images too. A GPU has its own layout for them.
  bool shares_images = false;
};

class Platform : public Object<Platform, _cl_platform_id, CL_INVALID_PLATFORM> {
 public:
  // Adds the platforms of daemons that have not answered before.
  static void Discover() MAY_UNLOCK;
  static const std::vector<std::shared_ptr<Platform>>& All();
  // Null stands for the first.
  static Platform& FromOrDefault(cl_platform_id handle) MAY_UNLOCK;

  Platform(Connection& connection, InfoMap info) : connection(connection), info(std::move(info)) {}

  std::vector<Device*> DevicesOfType(cl_device_type type) const;

  Connection& connection;
  const InfoMap info;
  std::vector<std::shared_ptr<Device>> devices;
};

class Device : public Object<Device, _cl_device_id, CL_INVALID_DEVICE> {
 public:
  Device(Platform& platform, uint64_t id, InfoMap served, HostAccess host_access,
         std::shared_ptr<Device> parent = nullptr, Session* session = nullptr);
  ~Device();

  bool HasExtension(std::string_view name) const;
  // As it is now, and within the tenant's quota.
  FreeMemory QueryFreeMemory() const MAY_UNLOCK;

  Platform& platform;
  const uint64_t id;
  const InfoMap info;
  const HostAccess host_access;
  const std::shared_ptr<Device> parent;
  // Set for a sub-device, which exists in that job alone.
  Session* const session;

  // What every launch is checked against.
  const size_t max_work_group_size;
  const std::array<size_t, 3> max_work_item_sizes;
  const cl_ulong local_memory_bytes;
  // 120 for OpenCL 1.2.
  const int version;

  // For flags that it does not report and its driver has taken, those that such a queue has.
  std::map<cl_command_queue_properties, cl_command_queue_properties> tried_queue_flags;
};

}  // namespace clutch::client

#include "client/api/checks.h"
#include "client/platform/capabilities.h"
#include "proto/base/extensions.h"

namespace clutch::client {
namespace {

template <typename Handle>
void List(const std::vector<Handle>& all, cl_uint capacity, Handle* handles, cl_uint* count,
          cl_int if_none) {
  Require((handles != nullptr || count != nullptr) && (handles == nullptr || capacity != 0),
          CL_INVALID_VALUE);
  if (count != nullptr) *count = all.size();
  Require(!all.empty(), if_none);
  if (handles != nullptr) std::copy_n(all.begin(), std::min<size_t>(capacity, all.size()), handles);
}

void GetPlatformIds(cl_uint capacity, cl_platform_id* platforms, cl_uint* count) MAY_UNLOCK {
  // Callers count first, and the list that they ask for next must be as long.
  static bool counted = false;
  if (!std::exchange(counted, false) || platforms == nullptr) Platform::Discover();
  counted = platforms == nullptr && !Platform::All().empty();
  List(HandlesOf(Platform::All()), capacity, platforms, count, CL_PLATFORM_NOT_FOUND_KHR);
}

void GetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t capacity, void* value,
                     size_t* size) MAY_UNLOCK {
  InfoResult{capacity, value, size}.From(Platform::FromOrDefault(platform).info, name);
}

void GetDeviceIds(cl_platform_id handle, cl_device_type type, cl_uint capacity,
                  cl_device_id* devices, cl_uint* count) MAY_UNLOCK {
  const Platform& platform = Platform::FromOrDefault(handle);
  CheckDeviceType(type);
  List(HandlesOf(platform.DevicesOfType(type)), capacity, devices, count, CL_DEVICE_NOT_FOUND);
}

// Pointers into texts that follow each other.
std::vector<const char*> PointersTo(const std::string& texts) {
  std::vector<const char*> pointers;
  for (size_t at = 0; at < texts.size(); at += std::strlen(&texts[at]) + 1)
    pointers.push_back(&texts[at]);
  return pointers;
}

void GetDeviceInfo(cl_device_id handle, cl_device_info name, size_t capacity, void* value,
                   size_t* size) MAY_UNLOCK {
  const Device& device = Device::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_DEVICE_PLATFORM:
      return result.Value<cl_platform_id>(device.platform.handle());
    case CL_DEVICE_PARENT_DEVICE:
      return result.Value<cl_device_id>(device.parent ? device.parent->handle() : nullptr);
    case CL_DEVICE_REFERENCE_COUNT:
      return result.Value<cl_uint>(device.parent ? device.references() : 1);
    case CL_DEVICE_GLOBAL_FREE_MEMORY_AMD: {
      Require(device.info.contains(name), CL_INVALID_VALUE);
      const FreeMemory free = value != nullptr ? device.QueryFreeMemory() : FreeMemory();
      // As ROCm does, where there is no room for both figures.
      return result.Bytes(&free, capacity >= sizeof free ? sizeof free : sizeof free.total_kib);
    }
    default:
      // The core's queries, which programs repeat, come before all of those.
      if (name > CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED && device.info.contains(name) &&
          ExtensionWith(&Extension::text_list_queries, name))
        return result.Array(PointersTo(device.info.at(name)));
      return result.From(device.info, name);
  }
}

// Its length depends on its kind.
std::span<const cl_device_partition_property> PartitionList(
    const cl_device_partition_property* list) {
  Require(list != nullptr, CL_INVALID_VALUE);
  size_t length = list[0] == 0 ? 0 : 2;
  if (list[0] == CL_DEVICE_PARTITION_BY_COUNTS) {
    while (list[length - 1] != CL_DEVICE_PARTITION_BY_COUNTS_LIST_END) ++length;
  }
  return {list, length};
}

void CreateSubDevices(cl_device_id handle, const cl_device_partition_property* properties,
                      cl_uint capacity, cl_device_id* devices, cl_uint* count) MAY_UNLOCK {
  constexpr cl_uint kMaxSubDevices = 1 << 16;
  const std::shared_ptr<Device> parent = Device::From(handle).Share();
  Require(devices == nullptr || capacity != 0, CL_INVALID_VALUE);
  wire::Call call;
  wire::PartitionDevice& partition = *call.mutable_partition_device();
  for (const auto property : PartitionList(properties)) partition.add_properties(property);
  Session& session = parent->platform.connection.OpenSession();
  Require(parent->session == nullptr || parent->session == &session, CL_INVALID_DEVICE);
  partition.set_device(parent->id);
  partition.set_capacity(devices != nullptr ? std::min(capacity, kMaxSubDevices) : 0);
  partition.set_first_id(session.NewId(partition.capacity()));
  const wire::SubDevices made = session.Call(call).sub_devices();
  Require(made.devices_size() <= static_cast<int>(partition.capacity()), CL_OUT_OF_RESOURCES);
  if (count != nullptr) *count = made.count();
  for (int i = 0; devices != nullptr && i < made.devices_size(); ++i) {
    InfoMap info =
        ServedDeviceInfo(InfoMap(made.devices(i).values()), parent->info.Get<cl_uint>(kDeviceId),
                         parent->host_access.works_in_place);
    // The tenant's quota has cut these.
    for (const cl_uint name : {CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_MEM_ALLOC_SIZE}) {
      info.Replace(name, std::min(info.Get<cl_ulong>(name), parent->info.Get<cl_ulong>(name)));
    }
    devices[i] = std::make_shared<Device>(parent->platform, partition.first_id() + i,
                                          std::move(info), parent->host_access, parent, &session)
                     ->Retain();
  }
}

void RetainDevice(cl_device_id handle) {
  if (Device& device = Device::From(handle); device.parent) device.Retain();
}

void ReleaseDevice(cl_device_id handle) MAY_UNLOCK {
  if (Device& device = Device::From(handle); device.parent) device.Release();
}

// Only a hint, and a worker's compiler ends with its job.
void UnloadCompiler() {}
void UnloadPlatformCompiler(cl_platform_id platform) { Platform::From(platform); }

}  // namespace

void AddPlatformEntries(cl_icd_dispatch& table) {
  table.clGetPlatformIDs = kEntry<GetPlatformIds>;
  table.clGetPlatformInfo = kEntry<GetPlatformInfo>;
  table.clGetDeviceIDs = kEntry<GetDeviceIds>;
  table.clGetDeviceInfo = kEntry<GetDeviceInfo>;
  table.clCreateSubDevices = kEntry<CreateSubDevices>;
  table.clRetainDevice = kEntry<RetainDevice>;
  table.clReleaseDevice = kEntry<ReleaseDevice>;
  table.clUnloadCompiler = kEntry<UnloadCompiler>;
  table.clUnloadPlatformCompiler = kEntry<UnloadPlatformCompiler>;
}

}  // namespace clutch::client

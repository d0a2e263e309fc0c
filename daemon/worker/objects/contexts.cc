#include <algorithm>

#include "daemon/worker/objects/creation.h"

namespace clutch::worker {

absl::StatusOr<std::vector<cl_device_id>> DevicesOf(
    const Context& context, const google::protobuf::RepeatedField<uint64_t>& ids) {
  std::vector<cl_device_id> handles;
  for (const uint64_t id : ids) {
    ASSIGN_OR_RETURN(const Device* device, context.FindDevice(id));
    handles.push_back(device->handle);
  }
  return handles;
}

Created<Context> Create(const wire::CreateContext& request, Scope& scope) {
  if (request.devices().empty()) return absl::InvalidArgumentError("a context has no device");
  auto context = std::make_shared<Context>(Context{.version = INT_MAX, .cpu_only = true});
  std::vector<cl_device_id> handles;
  for (const uint64_t id : request.devices()) {
    ASSIGN_OR_RETURN(const auto device, scope.objects.Get<Device>(id));
    if (const StatusPage& page = scope.daemon.status();
        page.drained_devices & ~page.devices & device->bit)
      return gpu::ClError(CL_DEVICE_NOT_AVAILABLE, "the device is drained");
    if (std::ranges::any_of(context->devices, [&](const auto& other) {
          return other != device && other->handle == device->handle;
        }))
      return gpu::ClError(CL_DEVICE_NOT_AVAILABLE, "one device cannot serve as two of a context");
    handles.push_back(device->handle);
    if (&gpu::Api(device->handle) != &gpu::Api(handles.front())) {
      return absl::InvalidArgumentError("a context has devices of two drivers");
    }
    context->devices.push_back(device);
    context->version = std::min(context->version, gpu::OpenClVersion(device->handle));
    context->cpu_only &= gpu::IsCpu(device->handle);
    if (!(scope.daemon.status().devices.fetch_or(device->bit) & device->bit)) scope.daemon.Wake();
  }
  context->memory_bytes = gpu::QueryValue<cl_ulong>(gpu::Api(handles.front()).clGetDeviceInfo,
                                                    handles.front(), CL_DEVICE_GLOBAL_MEM_SIZE);
  context->quirks = gpu::QuirksOf(handles.front());
  std::vector<cl_context_properties> properties;
  for (const auto& [name, value] : request.properties()) {
    if (ExtensionWith(&Extension::context_properties, name) == nullptr)
      return gpu::Check(CL_INVALID_PROPERTY, "clCreateContext");
    properties.insert(properties.end(), {name, value});
  }
  if (Device& first = *context->devices.front();
      handles.size() == 1 && first.spare_context && properties.empty()) {
    context->handle = std::move(first.spare_context);
    context->spare_programs = std::move(first.spare_programs);
  } else {
    // About what NVIDIA's driver takes.
    constexpr uint64_t kContextBytes = uint64_t{512} << 20;
    if (first.discrete)
      scope.claim = {first.bit, std::min(kContextBytes, context->memory_bytes / 16), true, true};
    ASSIGN_OR_RETURN(context->handle, gpu::CreateContext(handles, properties));
  }
  return context;
}

Created<Sampler> Create(const wire::CreateSampler& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto context, scope.objects.Get<Context>(request.context()));
  auto sampler = std::make_shared<Sampler>();
  ASSIGN_OR_RETURN(sampler->handle,
                   gpu::Sampler::Create("clCreateSampler", context->handle.api().clCreateSampler,
                                        context->handle.get(), request.normalized(),
                                        request.addressing(), request.filter()));
  return sampler;
}

absl::Status Handle(const wire::TryFlags& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto context, scope.objects.Get<Context>(request.context()));
  const cl_icd_dispatch& api = context->handle.api();
  if (request.has_memory()) {
    return gpu::Memory::Create("clCreateBuffer", api.clCreateBuffer, context->handle.get(),
                               request.memory(), sizeof(cl_uint), nullptr)
        .status();
  }
  ASSIGN_OR_RETURN(const Device* device, context->FindDevice(request.device()));
  ASSIGN_OR_RETURN(const gpu::Queue queue,
                   gpu::CreateQueue(context->handle.get(), device->handle, request.queue()));
  scope.answer.set_queue_flags(
      gpu::QueryValue<cl_bitfield>(api.clGetCommandQueueInfo, queue.get(), CL_QUEUE_PROPERTIES));
  return absl::OkStatus();
}

absl::Status QueryFreeMemory(uint64_t device_id, Scope& scope) {
  ASSIGN_OR_RETURN(const auto device, scope.objects.Get<Device>(device_id));
  scope.spares.DropAll();
  std::optional<FreeMemory> free = gpu::QueryFreeMemory(device->handle);
  if (!free) return gpu::Check(CL_INVALID_VALUE, "clGetDeviceInfo");
  free->LimitTo(scope.daemon.QuotaLeft());
  scope.answer.set_free_memory(&*free, sizeof *free);
  return absl::OkStatus();
}

absl::Status Handle(const wire::PartitionDevice& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto parent, scope.objects.Get<Device>(request.device()));
  if (gpu::OpenClVersion(parent->handle) < 120) {
    return gpu::Check(CL_INVALID_OPERATION, "clCreateSubDevices");
  }
  std::vector<cl_device_partition_property> properties(request.properties().begin(),
                                                       request.properties().end());
  properties.resize(properties.size() + 3);  // Ends the list, and any list inside it.
  const auto partition = gpu::Api(parent->handle).clCreateSubDevices;
  cl_uint count = 0;
  RETURN_IF_ERROR(gpu::Check(partition(parent->handle, properties.data(), 0, nullptr, &count),
                             "clCreateSubDevices"));
  wire::SubDevices& result = *scope.answer.mutable_sub_devices();
  result.set_count(count);
  if (request.capacity() == 0) return absl::OkStatus();
  if (request.capacity() < count) return gpu::Check(CL_INVALID_VALUE, "clCreateSubDevices");

  std::vector<cl_device_id> handles(count);
  RETURN_IF_ERROR(
      gpu::Check(partition(parent->handle, properties.data(), count, handles.data(), nullptr),
                 "clCreateSubDevices"));
  uint64_t id = request.first_id();
  for (cl_device_id handle : handles) {
    auto device = std::make_shared<Device>(Device{id, handle, parent->bit, gpu::SubDevice(handle)});
    device->discrete = parent->discrete;
    RETURN_IF_ERROR(scope.objects.Claim(id));
    scope.objects.Put(id++, std::move(device));
    const InfoMap info = gpu::DescribeDevice(handle);
    result.add_devices()->mutable_values()->insert(info.begin(), info.end());
  }
  return absl::OkStatus();
}

}  // namespace clutch::worker

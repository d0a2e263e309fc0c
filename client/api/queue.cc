#include "client/api/checks.h"
#include "proto/base/extensions.h"

namespace clutch::client {
namespace {

constexpr cl_command_queue_properties kHostQueueFlags =
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;

// The flags that the driver gives a queue. ROCm takes some that it does not report, and ignores
// them, so programs may rely on its order.
cl_command_queue_properties GrantedFlags(Context& context, Device& device,
                                         cl_command_queue_properties flags) MAY_UNLOCK {
  constexpr cl_command_queue_properties kKnown = 2 * CL_QUEUE_ON_DEVICE_DEFAULT - 1;
  Require((flags & ~kKnown) == 0, CL_INVALID_VALUE);
  Require((flags & ~kHostQueueFlags) == 0, CL_INVALID_QUEUE_PROPERTIES);
  if ((flags & ~device.info.Get<cl_bitfield>(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES)) == 0)
    return flags;
  if (device.tried_queue_flags.contains(flags)) return device.tried_queue_flags.at(flags);
  wire::Call call;
  wire::TryFlags& attempt = *call.mutable_try_flags();
  attempt.set_context(context.id);
  attempt.set_device(device.id);
  attempt.set_queue(flags);
  const cl_command_queue_properties granted = context.session.Call(call).queue_flags() & flags;
  return device.tried_queue_flags[flags] = granted;
}

cl_command_queue NewQueue(Context& context, Device& device, cl_command_queue_properties flags,
                          std::vector<cl_queue_properties> properties) MAY_UNLOCK {
  flags = GrantedFlags(context, device, flags);
  context.session.RequireAlive();
  return Queue::Create(context, device, flags, std::move(properties))->Retain();
}

cl_command_queue CreateQueue(cl_context handle, cl_device_id device,
                             cl_command_queue_properties flags) MAY_UNLOCK {
  Context& context = Context::From(handle);
  return NewQueue(context, context.OwnDevice(device), flags, {});
}

cl_command_queue CreateQueueWithProperties(cl_context handle, cl_device_id device_handle,
                                           const cl_queue_properties* list) MAY_UNLOCK {
  Context& context = Context::From(handle);
  Device& device = context.OwnDevice(device_handle);
  cl_command_queue_properties flags = 0;
  bool has_size = false;
  auto properties = ReadProperties(list, CL_INVALID_VALUE, [&](auto name, auto value) {
    const Extension* hinted = ExtensionWith(&Extension::queue_hints, name);
    Require(name == CL_QUEUE_PROPERTIES || name == CL_QUEUE_SIZE ||
                (hinted != nullptr && device.HasExtension(hinted->name)),
            CL_INVALID_VALUE);
    has_size |= name == CL_QUEUE_SIZE;
    if (name == CL_QUEUE_PROPERTIES) flags = value;
  });
  Require(!has_size || (flags & CL_QUEUE_ON_DEVICE), CL_INVALID_VALUE);
  return NewQueue(context, device, flags, std::move(properties));
}

void SetQueueProperty(cl_command_queue handle, cl_command_queue_properties changed, cl_bool enable,
                      cl_command_queue_properties* old) MAY_UNLOCK {
  const std::shared_ptr<Queue> queue = Queue::From(handle).Share();
  changed = GrantedFlags(*queue->context, *queue->device, changed);
  if (old != nullptr) *old = queue->flags();
  queue->SetFlags(enable ? queue->flags() | changed : queue->flags() & ~changed);
}

void GetQueueInfo(cl_command_queue handle, cl_command_queue_info name, size_t capacity, void* value,
                  size_t* size) {
  const Queue& queue = Queue::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_QUEUE_CONTEXT:
      return result.Value<cl_context>(queue.context->handle());
    case CL_QUEUE_DEVICE:
      return result.Value<cl_device_id>(queue.device->handle());
    case CL_QUEUE_REFERENCE_COUNT:
      return result.Value<cl_uint>(queue.references());
    case CL_QUEUE_PROPERTIES:
      return result.Value<cl_command_queue_properties>(queue.flags());
    case CL_QUEUE_PROPERTIES_ARRAY:
      return result.Array(queue.properties);
    case CL_QUEUE_DEVICE_DEFAULT:
      return result.Value<cl_command_queue>(nullptr);
    default:
      Refuse(name == CL_QUEUE_SIZE ? CL_INVALID_COMMAND_QUEUE : CL_INVALID_VALUE);
  }
}

// Each command is sent as soon as it can be.
void Flush(cl_command_queue queue) { Queue::From(queue).context->session.RequireAlive(); }

void Finish(cl_command_queue queue) MAY_UNLOCK { Queue::From(queue).Share()->Finish(); }

template <cl_command_type kType>
void EnqueueMarkerOfType(cl_command_queue queue, cl_uint wait_count, const cl_event* waits,
                         cl_event* event) MAY_UNLOCK {
  Enqueuing(queue, wait_count, waits, event).Add(std::make_shared<Marker>(kType));
}

void EnqueueMarker(cl_command_queue queue, cl_event* event) MAY_UNLOCK {
  Queue::From(queue);
  Require(event != nullptr, CL_INVALID_VALUE);
  EnqueueMarkerOfType<CL_COMMAND_MARKER>(queue, 0, nullptr, event);
}

void EnqueueBarrier(cl_command_queue queue) MAY_UNLOCK {
  EnqueueMarkerOfType<CL_COMMAND_BARRIER>(queue, 0, nullptr, nullptr);
}

void EnqueueWaitForEvents(cl_command_queue queue, cl_uint count,
                          const cl_event* events) MAY_UNLOCK {
  Queue::From(queue);
  Require(count != 0 && events != nullptr, CL_INVALID_VALUE);
  for (cl_event event : std::span(events, count)) Command::From(event);
  EnqueueMarkerOfType<CL_COMMAND_BARRIER>(queue, count, events, nullptr);
}

}  // namespace

void AddQueueEntries(cl_icd_dispatch& table) {
  table.clCreateCommandQueue = kEntry<CreateQueue>;
  table.clCreateCommandQueueWithProperties = kEntry<CreateQueueWithProperties>;
  table.clRetainCommandQueue = kEntry<RetainObject<Queue>>;
  table.clReleaseCommandQueue = kEntry<ReleaseObject<Queue>>;
  table.clGetCommandQueueInfo = kEntry<GetQueueInfo>;
  table.clSetCommandQueueProperty = kEntry<SetQueueProperty>;
  table.clFlush = kEntry<Flush>;
  table.clFinish = kEntry<Finish>;
  table.clEnqueueMarkerWithWaitList = kEntry<EnqueueMarkerOfType<CL_COMMAND_MARKER>>;
  table.clEnqueueBarrierWithWaitList = kEntry<EnqueueMarkerOfType<CL_COMMAND_BARRIER>>;
  table.clEnqueueMarker = kEntry<EnqueueMarker>;
  table.clEnqueueBarrier = kEntry<EnqueueBarrier>;
  table.clEnqueueWaitForEvents = kEntry<EnqueueWaitForEvents>;
}

}  // namespace clutch::client

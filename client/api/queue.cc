#include "client/api/checks.h"

namespace clutch::client {
namespace {

cl_command_queue NewQueue(cl_context context_handle, cl_device_id device_handle,
                          cl_command_queue_properties flags,
                          std::vector<cl_queue_properties> properties) MAY_UNLOCK {
  Context& context = Context::From(context_handle);
  Device& device = context.OwnDevice(device_handle);
  constexpr cl_command_queue_properties kKnown = 2 * CL_QUEUE_ON_DEVICE_DEFAULT - 1;
  Require((flags & ~kKnown) == 0, CL_INVALID_VALUE);
  Require((flags & ~device.info.Get<cl_bitfield>(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES)) == 0,
          CL_INVALID_QUEUE_PROPERTIES);
  context.session.RequireAlive();
  return Queue::Create(context, device, flags, std::move(properties))->Retain();
}

cl_command_queue CreateQueue(cl_context context, cl_device_id device,
                             cl_command_queue_properties flags) MAY_UNLOCK {
  return NewQueue(context, device, flags, {});
}

cl_command_queue CreateQueueWithProperties(cl_context context, cl_device_id device,
                                           const cl_queue_properties* list) MAY_UNLOCK {
  cl_command_queue_properties flags = 0;
  bool has_size = false;
  auto properties = ReadProperties(list, CL_INVALID_VALUE, [&](auto name, auto value) {
    Require(name == CL_QUEUE_PROPERTIES || name == CL_QUEUE_SIZE, CL_INVALID_VALUE);
    has_size |= name == CL_QUEUE_SIZE;
    if (name == CL_QUEUE_PROPERTIES) flags = value;
  });
  Require(!has_size || (flags & CL_QUEUE_ON_DEVICE), CL_INVALID_VALUE);
  return NewQueue(context, device, flags, std::move(properties));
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
      return result.Value<cl_command_queue_properties>(queue.flags);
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
  table.clFlush = kEntry<Flush>;
  table.clFinish = kEntry<Finish>;
  table.clEnqueueMarkerWithWaitList = kEntry<EnqueueMarkerOfType<CL_COMMAND_MARKER>>;
  table.clEnqueueBarrierWithWaitList = kEntry<EnqueueMarkerOfType<CL_COMMAND_BARRIER>>;
  table.clEnqueueMarker = kEntry<EnqueueMarker>;
  table.clEnqueueBarrier = kEntry<EnqueueBarrier>;
  table.clEnqueueWaitForEvents = kEntry<EnqueueWaitForEvents>;
}

}  // namespace clutch::client

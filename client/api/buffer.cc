// Buffers and pipes, and the calls that all memory objects share.
#include "client/api/checks.h"

namespace clutch::client {
namespace {

cl_mem CreateBufferWithProperties(cl_context handle, const cl_mem_properties* list,
                                  cl_mem_flags flags, size_t size, void* host) MAY_UNLOCK {
  Context& context = Context::From(handle);
  auto properties = ReadMemoryProperties(list);
  flags = CheckMemoryFlags(context, flags);
  Require(size != 0 && size <= context.max_allocation_bytes, CL_INVALID_BUFFER_SIZE);
  CheckHostPointer(flags, host);
  Require(!(flags & CL_MEM_USE_HOST_PTR) || !Heap::Of(context).FindSvm(host) ||
              Heap::Of(context).FindSvm(host, size),
          CL_INVALID_BUFFER_SIZE);
  const auto buffer = Memory::CreateBuffer(context, flags, size, host);
  Transfer::UploadFirstContents(*buffer, host);
  buffer->properties = std::move(properties);
  return buffer->Retain();
}

cl_mem CreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host) MAY_UNLOCK {
  return CreateBufferWithProperties(context, nullptr, flags, size, host);
}

// A buffer over shared virtual memory has a parent only inside Clutch.
Memory* VisibleParent(const Memory& memory) {
  return memory.parent && !memory.parent->is_svm ? memory.parent.get() : nullptr;
}

cl_mem CreateSubBuffer(cl_mem handle, cl_mem_flags flags, cl_buffer_create_type type,
                       const void* info) MAY_UNLOCK {
  Memory& parent = Memory::From(handle);
  Require(parent.is_buffer() && VisibleParent(parent) == nullptr, CL_INVALID_MEM_OBJECT);
  flags = InheritFlags(flags, parent);
  Require(type == CL_BUFFER_CREATE_TYPE_REGION && info != nullptr, CL_INVALID_VALUE);
  const cl_buffer_region range = *static_cast<const cl_buffer_region*>(info);
  Require(range.size != 0, CL_INVALID_BUFFER_SIZE);
  CheckRange(parent, range.origin, range.size);
  const auto aligned = [&](const std::shared_ptr<Device>& device) {
    return range.origin %
               std::max(device->info.Get<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 1U) ==
           0;
  };
  Require(std::ranges::any_of(parent.context->devices, aligned), CL_MISALIGNED_SUB_BUFFER_OFFSET);
  return Memory::CreateSubBuffer(parent, flags, range)->Retain();
}

cl_mem CreatePipe(cl_context handle, cl_mem_flags flags, cl_uint packet_size, cl_uint max_packets,
                  const cl_pipe_properties* list) MAY_UNLOCK {
  Context& context = Context::From(handle);
  const auto largest_packet = context.Largest<cl_uint>(CL_DEVICE_PIPE_MAX_PACKET_SIZE);
  Require(largest_packet != 0, CL_INVALID_OPERATION);
  constexpr cl_mem_flags kPipeFlags = CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS;
  Require((flags & ~kPipeFlags) == 0 && (list == nullptr || *list == 0), CL_INVALID_VALUE);
  Require(packet_size != 0 && packet_size <= largest_packet && max_packets != 0,
          CL_INVALID_PIPE_SIZE);
  const auto pipe =
      std::make_shared<Memory>(context, CL_MEM_OBJECT_PIPE, flags != 0 ? flags : kPipeFlags,
                               size_t{packet_size} * max_packets);
  pipe->backing = std::make_unique<DriverBacking>(context, pipe->size, nullptr);
  pipe->packet_size = packet_size;
  pipe->max_packets = max_packets;
  if (list != nullptr) pipe->properties = {0};
  wire::Call call;
  wire::CreatePipe& create = pipe->Introduce(call.mutable_create_pipe());
  create.set_flags(flags);
  create.set_packet_size(packet_size);
  create.set_max_packets(max_packets);
  context.Call(call);
  return pipe->Retain();
}

void GetPipeInfo(cl_mem handle, cl_pipe_info name, size_t capacity, void* value, size_t* size) {
  const Memory& pipe = Memory::From(handle);
  Require(pipe.type == CL_MEM_OBJECT_PIPE, CL_INVALID_MEM_OBJECT);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_PIPE_PACKET_SIZE:
      return result.Value<cl_uint>(pipe.packet_size);
    case CL_PIPE_MAX_PACKETS:
      return result.Value<cl_uint>(pipe.max_packets);
    case CL_PIPE_PROPERTIES:
      return result.Array(pipe.properties);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

void GetMemoryInfo(cl_mem handle, cl_mem_info name, size_t capacity, void* value, size_t* size) {
  const Memory& memory = Memory::From(handle);
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_MEM_TYPE:
      return result.Value<cl_mem_object_type>(memory.type);
    case CL_MEM_FLAGS:
      return result.Value<cl_mem_flags>(memory.flags);
    case CL_MEM_SIZE:
      return result.Value<size_t>(memory.size);
    case CL_MEM_HOST_PTR:
      return result.Value<void*>(memory.host);
    case CL_MEM_MAP_COUNT:
      return result.Value<cl_uint>(memory.maps.size());
    case CL_MEM_REFERENCE_COUNT:
      return result.Value<cl_uint>(memory.references());
    case CL_MEM_CONTEXT:
      return result.Value<cl_context>(memory.context->handle());
    case CL_MEM_ASSOCIATED_MEMOBJECT:
      return result.Value<cl_mem>(VisibleParent(memory));
    case CL_MEM_OFFSET:
      return result.Value<size_t>(VisibleParent(memory) != nullptr ? memory.offset : 0);
    case CL_MEM_USES_SVM_POINTER:
      return result.Value<cl_bool>(memory.root().is_svm);
    case CL_MEM_PROPERTIES:
      return result.Array(memory.properties);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

void ReleaseMemory(cl_mem handle) MAY_UNLOCK {
  Memory& memory = Memory::From(handle);
  Session& session = memory.session;
  const bool last = memory.references() == 1;
  if (last && session.Pump()) Scheduler::Of(session).Settle();
  memory.Release();
  // The tenant's other jobs can have the memory as soon as this returns.
  if (last && session.memory_limited() && !session.lost()) session.Ping();
}

void SetMemoryDestructorCallback(cl_mem handle, void(CL_CALLBACK* notify)(cl_mem, void*),
                                 void* data) {
  Memory& memory = Memory::From(handle);
  Require(notify != nullptr, CL_INVALID_VALUE);
  PrepareForCallbacks();
  memory.destructor_callbacks.emplace_back([=] { notify(handle, data); });
}

}  // namespace

void AddBufferEntries(cl_icd_dispatch& table) {
  table.clCreateBuffer = kEntry<CreateBuffer>;
  table.clCreateBufferWithProperties = kEntry<CreateBufferWithProperties>;
  table.clCreateSubBuffer = kEntry<CreateSubBuffer>;
  table.clCreatePipe = kEntry<CreatePipe>;
  table.clGetPipeInfo = kEntry<GetPipeInfo>;
  table.clGetMemObjectInfo = kEntry<GetMemoryInfo>;
  table.clRetainMemObject = kEntry<RetainObject<Memory>>;
  table.clReleaseMemObject = kEntry<ReleaseMemory>;
  table.clSetMemObjectDestructorCallback = kEntry<SetMemoryDestructorCallback>;
}

}  // namespace clutch::client

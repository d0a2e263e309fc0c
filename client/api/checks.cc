#include "client/api/checks.h"

#include <bit>

namespace clutch::client {

void CheckDeviceType(cl_device_type type) {
  constexpr cl_device_type kKnown = 2 * CL_DEVICE_TYPE_CUSTOM - 1;
  Require((type & kKnown) != 0, CL_INVALID_DEVICE_TYPE);
}

cl_mem_flags CheckMemoryFlags(Context& context, cl_mem_flags flags) {
  // ROCm's hint for memory that the host maps fast. Clutch's maps do not use the driver's.
  constexpr cl_mem_flags kUsePersistentMemory = 1 << 6;
  if (flags & kUsePersistentMemory & ~context.tried_memory_flags) {
    wire::Call call;
    call.mutable_try_flags()->set_context(context.id);
    call.mutable_try_flags()->set_memory(kUsePersistentMemory);
    context.session.Call(call);
    context.tried_memory_flags |= kUsePersistentMemory;
  }
  Require(
      !(flags & kUsePersistentMemory) || !(flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR)),
      CL_INVALID_VALUE);
  Require((flags & ~(kKernelAccess | kHostAccess | kHostPointer | kUsePersistentMemory)) == 0 &&
              std::popcount(flags & kKernelAccess) <= 1 &&
              std::popcount(flags & kHostAccess) <= 1 &&
              (!(flags & CL_MEM_USE_HOST_PTR) || (flags & kHostPointer) == CL_MEM_USE_HOST_PTR),
          CL_INVALID_VALUE);
  return flags == 0 ? CL_MEM_READ_WRITE : flags;
}

void CheckHostPointer(cl_mem_flags flags, const void* host) {
  Require((host != nullptr) == ((flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0),
          CL_INVALID_HOST_PTR);
}

cl_mem_flags InheritFlags(cl_mem_flags flags, const Memory& parent) {
  CheckMemoryFlags(*parent.context, flags);
  const cl_mem_flags kernel = flags & kKernelAccess;
  const cl_mem_flags host = flags & kHostAccess;
  const cl_mem_flags parent_kernel = parent.flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
  const cl_mem_flags parent_host = parent.flags & kHostAccess;
  Require(
      (flags & kHostPointer) == 0 &&
          (kernel == 0 || parent_kernel == 0 || kernel == parent_kernel) &&
          (host == 0 || parent_host == 0 || host == parent_host || host == CL_MEM_HOST_NO_ACCESS),
      CL_INVALID_VALUE);
  return (kernel != 0 ? kernel : parent.flags & kKernelAccess) | (host != 0 ? host : parent_host) |
         (parent.flags & kHostPointer);
}

std::vector<cl_mem_properties> ReadMemoryProperties(const cl_mem_properties* list) {
  return ReadProperties(list, CL_INVALID_PROPERTY, [](auto, auto) { Refuse(CL_INVALID_PROPERTY); });
}

void CheckHostAccess(const Memory& memory, Direction direction) {
  const cl_mem_flags barred =
      direction == Direction::kUpload ? CL_MEM_HOST_READ_ONLY : CL_MEM_HOST_WRITE_ONLY;
  Require(!(memory.flags & (barred | CL_MEM_HOST_NO_ACCESS)), CL_INVALID_OPERATION);
}

void CheckMapFlags(const Memory& memory, cl_map_flags flags) {
  Require(flags == CL_MAP_WRITE_INVALIDATE_REGION || (flags & ~(CL_MAP_READ | CL_MAP_WRITE)) == 0,
          CL_INVALID_VALUE);
  if (flags & CL_MAP_READ) CheckHostAccess(memory, Direction::kDownload);
  if (flags & ~CL_MAP_READ) CheckHostAccess(memory, Direction::kUpload);
}

void CheckRange(const Memory& buffer, size_t offset, size_t size) {
  Require(size <= buffer.size && offset <= buffer.size - size, CL_INVALID_VALUE);
}

void CheckPattern(const void* pattern, size_t pattern_size, size_t offset, size_t size) {
  Require(pattern != nullptr && std::has_single_bit(pattern_size) && pattern_size <= 128 &&
              offset % pattern_size == 0 && size % pattern_size == 0,
          CL_INVALID_VALUE);
}

Enqueuing::Enqueuing(cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list,
                     cl_event* event)
    : queue(Queue::From(queue)), wait_count(wait_count), wait_list(wait_list), event(event) {}

Memory& Enqueuing::AnyMemory(cl_mem handle) const {
  Memory& memory = Memory::From(handle);
  Require(memory.context == queue.context, CL_INVALID_CONTEXT);
  return memory;
}

Memory& Enqueuing::Buffer(cl_mem handle) const {
  Memory& buffer = AnyMemory(handle);
  Require(buffer.is_buffer(), CL_INVALID_MEM_OBJECT);
  return buffer;
}

Memory& Enqueuing::Image(cl_mem handle) const {
  Memory& image = AnyMemory(handle);
  Require(image.image.has_value(), CL_INVALID_MEM_OBJECT);
  Require(queue.device->info.Get<cl_bool>(CL_DEVICE_IMAGE_SUPPORT), CL_INVALID_OPERATION);
  return image;
}

void Enqueuing::AddTransfer(cl_command_type type, Direction direction, Memory& memory,
                            const Corner& device, const Sizes& extent, const void* host,
                            Pitches host_pitches, cl_bool blocking) const {
  Require(host != nullptr, CL_INVALID_VALUE);
  CheckHostAccess(memory, direction);
  const HostBox box = {static_cast<char*>(const_cast<void*>(host)), host_pitches};
  Add(std::make_shared<Transfer>(type, direction, memory, device, extent, box),
      blocking != CL_FALSE);
}

std::shared_ptr<Command> NewCopy(cl_command_type type, Memory& from, const Corner& from_corner,
                                 Memory& to, const Corner& to_corner, const Sizes& extent) {
  const auto command = std::make_shared<DeviceCommand>(type);
  wire::Copy& copy = *command->request.mutable_copy();
  DescribeCorner(from, from_corner, *copy.mutable_from());
  DescribeCorner(to, to_corner, *copy.mutable_to());
  DescribeTriple(extent, *copy.mutable_extent());
  command->Use(from);
  command->Use(to);
  return command;
}

void Enqueuing::AddFill(cl_command_type type, Memory& target, const Sizes& origin,
                        const Sizes& extent, const void* pattern, size_t pattern_size) const {
  if (Volume(extent) == 0) return Add(std::make_shared<Marker>(type));
  const auto command = std::make_shared<DeviceCommand>(type);
  wire::Fill& fill = *command->request.mutable_fill();
  DescribeCorner(target, {origin}, *fill.mutable_target());
  DescribeTriple(extent, *fill.mutable_extent());
  fill.set_pattern(pattern, pattern_size);
  command->Use(target);
  Add(command);
}

void* Enqueuing::AddMap(cl_command_type type, Memory& memory, cl_map_flags flags,
                        const Sizes& origin, const Sizes& extent, cl_bool blocking) const {
  CheckMapFlags(memory, flags);
  void* pointer = nullptr;
  Transfer::EnqueueMap(type, queue, memory, flags, origin, extent, Waits(), blocking != CL_FALSE,
                       event, &pointer);
  return pointer;
}

void Enqueuing::AddMigration(cl_command_type type, const std::vector<Memory*>& memories,
                             cl_mem_migration_flags flags) const {
  Require((flags & ~(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED)) == 0,
          CL_INVALID_VALUE);
  const auto command = std::make_shared<DeviceCommand>(type);
  command->request.mutable_migrate()->set_flags(flags);
  for (Memory* memory : memories) {
    command->request.mutable_migrate()->add_memories(memory->id);
    command->Use(*memory);
  }
  Add(command);
}

}  // namespace clutch::client

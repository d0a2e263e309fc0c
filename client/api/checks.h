// The specification's rules that several calls share.
#pragma once

#include "client/api/entry.h"
#include "client/transfer/transfer.h"

namespace clutch::client {

inline constexpr cl_mem_flags kKernelAccess =
    CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
inline constexpr cl_mem_flags kHostAccess =
    CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
inline constexpr cl_mem_flags kHostPointer =
    CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

void CheckDeviceType(cl_device_type type);

// Returns the flags with their default filled in.
cl_mem_flags CheckMemoryFlags(Context& context, cl_mem_flags flags) MAY_UNLOCK;
void CheckHostPointer(cl_mem_flags flags, const void* host);
// The flags of an object that is made from `parent`.
cl_mem_flags InheritFlags(cl_mem_flags flags, const Memory& parent) MAY_UNLOCK;
// No property of memory objects is supported.
std::vector<cl_mem_properties> ReadMemoryProperties(const cl_mem_properties* list);

void CheckHostAccess(const Memory& memory, Direction direction);
void CheckMapFlags(const Memory& memory, cl_map_flags flags);
void CheckRange(const Memory& buffer, size_t offset, size_t size);
void CheckPattern(const void* pattern, size_t pattern_size, size_t offset, size_t size);

std::shared_ptr<Command> NewCopy(cl_command_type type, Memory& from, const Corner& from_corner,
                                 Memory& to, const Corner& to_corner, const Sizes& extent);

// The queue and the last three parameters of a clEnqueue call.
struct Enqueuing {
  Enqueuing(cl_command_queue queue, cl_uint wait_count, const cl_event* wait_list, cl_event* event);

  // Each refuses an object of another kind or context.
  Memory& AnyMemory(cl_mem handle) const;
  Memory& Buffer(cl_mem handle) const;
  Memory& Image(cl_mem handle) const;

  WaitList Waits() const { return Command::CheckWaitList(*queue.context, wait_count, wait_list); }
  void Add(const std::shared_ptr<Command>& command, bool blocking = false) const MAY_UNLOCK {
    queue.Enqueue(command, Waits(), blocking, event);
  }
  void AddTransfer(cl_command_type type, Direction direction, Memory& memory, const Corner& device,
                   const Sizes& extent, const void* host, Pitches host_pitches,
                   cl_bool blocking) const MAY_UNLOCK;
  void AddFill(cl_command_type type, Memory& target, const Sizes& origin, const Sizes& extent,
               const void* pattern, size_t pattern_size) const MAY_UNLOCK;
  void* AddMap(cl_command_type type, Memory& memory, cl_map_flags flags, const Sizes& origin,
               const Sizes& extent, cl_bool blocking) const MAY_UNLOCK;
  void AddMigration(cl_command_type type, const std::vector<Memory*>& memories,
                    cl_mem_migration_flags flags) const MAY_UNLOCK;

  Queue& queue;
  const cl_uint wait_count;
  const cl_event* const wait_list;
  cl_event* const event;
};

inline Sizes ReadSizes(const size_t* sizes) {
  Require(sizes != nullptr, CL_INVALID_VALUE);
  return {sizes[0], sizes[1], sizes[2]};
}

}  // namespace clutch::client

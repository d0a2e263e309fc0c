#include "client/api/checks.h"

namespace clutch::client {
namespace {

template <Direction kDirection>
using HostPointer = std::conditional_t<kDirection == Direction::kUpload, const void*, void*>;

template <Direction kDirection, cl_command_type kType>
void EnqueueTransfer(cl_command_queue queue, cl_mem handle, cl_bool blocking, size_t offset,
                     size_t size, HostPointer<kDirection> host, cl_uint wait_count,
                     const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& buffer = call.Buffer(handle);
  CheckRange(buffer, offset, size);
  call.AddTransfer(kType, kDirection, buffer, {{offset, 0, 0}}, {size, 1, 1}, host, {}, blocking);
}

// Fills in the default pitches, and checks that the box ends at or before `limit`.
Corner ReadCorner(const size_t* origin, const Sizes& extent, size_t row_pitch, size_t slice_pitch,
                  size_t limit) {
  Require(extent[0] != 0 && extent[1] != 0 && extent[2] != 0, CL_INVALID_VALUE);
  Corner corner = {ReadSizes(origin), {row_pitch != 0 ? row_pitch : extent[0], slice_pitch}};
  size_t tight_slice = 0;
  Require(corner.pitches.row >= extent[0] &&
              !__builtin_mul_overflow(extent[1], corner.pitches.row, &tight_slice),
          CL_INVALID_VALUE);
  if (slice_pitch == 0) corner.pitches.slice = tight_slice;
  Require(corner.pitches.slice >= tight_slice && corner.pitches.slice % corner.pitches.row == 0,
          CL_INVALID_VALUE);
  const Sizes steps = {1, corner.pitches.row, corner.pitches.slice};
  size_t last_byte = 0;
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    size_t last = 0;
    Require(!__builtin_add_overflow(corner.origin[axis], extent[axis] - 1, &last) &&
                !__builtin_mul_overflow(last, steps[axis], &last) &&
                !__builtin_add_overflow(last_byte, last, &last_byte),
            CL_INVALID_VALUE);
  }
  Require(last_byte < limit, CL_INVALID_VALUE);
  return corner;
}

template <Direction kDirection, cl_command_type kType>
void EnqueueRectTransfer(cl_command_queue queue, cl_mem handle, cl_bool blocking,
                         const size_t* origin, const size_t* host_origin, const size_t* region,
                         size_t row_pitch, size_t slice_pitch, size_t host_row_pitch,
                         size_t host_slice_pitch, HostPointer<kDirection> host, cl_uint wait_count,
                         const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& buffer = call.Buffer(handle);
  const Sizes extent = ReadSizes(region);
  const Corner device = ReadCorner(origin, extent, row_pitch, slice_pitch, buffer.size);
  const Corner in_host =
      ReadCorner(host_origin, extent, host_row_pitch, host_slice_pitch, PTRDIFF_MAX);
  Require(host != nullptr, CL_INVALID_VALUE);
  call.AddTransfer(kType, kDirection, buffer, device, extent,
                   static_cast<const char*>(host) + in_host.pitches.OffsetOf(in_host.origin),
                   in_host.pitches, blocking);
}

bool Overlap(const Memory& from, const Corner& from_corner, const Memory& to,
             const Corner& to_corner, const Sizes& extent) {
  const Pitches pitches = from_corner.pitches;
  return &from.root() == &to.root() && pitches == to_corner.pitches &&
         BoxesOverlap(from.offset_in_root() + pitches.OffsetOf(from_corner.origin),
                      to.offset_in_root() + pitches.OffsetOf(to_corner.origin), extent, pitches);
}

void EnqueueCopy(cl_command_queue queue, cl_mem source, cl_mem target, size_t from_offset,
                 size_t to_offset, size_t size, cl_uint wait_count, const cl_event* waits,
                 cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& from = call.Buffer(source);
  Memory& to = call.Buffer(target);
  Require(size != 0, CL_INVALID_VALUE);
  CheckRange(from, from_offset, size);
  CheckRange(to, to_offset, size);
  const Corner from_corner = {{from_offset, 0, 0}, {size, size}};
  const Corner to_corner = {{to_offset, 0, 0}, {size, size}};
  Require(!Overlap(from, from_corner, to, to_corner, {size, 1, 1}), CL_MEM_COPY_OVERLAP);
  call.Add(NewCopy(CL_COMMAND_COPY_BUFFER, from, from_corner, to, to_corner, {size, 1, 1}));
}

void EnqueueRectCopy(cl_command_queue queue, cl_mem source, cl_mem target,
                     const size_t* from_origin, const size_t* to_origin, const size_t* region,
                     size_t from_row_pitch, size_t from_slice_pitch, size_t to_row_pitch,
                     size_t to_slice_pitch, cl_uint wait_count, const cl_event* waits,
                     cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& from = call.Buffer(source);
  Memory& to = call.Buffer(target);
  const Sizes extent = ReadSizes(region);
  const Corner from_corner =
      ReadCorner(from_origin, extent, from_row_pitch, from_slice_pitch, from.size);
  const Corner to_corner = ReadCorner(to_origin, extent, to_row_pitch, to_slice_pitch, to.size);
  Require(&from != &to || from_corner.pitches.row == to_corner.pitches.row ||
              from_corner.pitches.slice == to_corner.pitches.slice,
          CL_INVALID_VALUE);
  const auto copy = NewCopy(CL_COMMAND_COPY_BUFFER_RECT, from, from_corner, to, to_corner, extent);
  if (!Overlap(from, from_corner, to, to_corner, extent)) return call.Add(copy);
  // ROCm compares only the coordinates of boxes in one buffer, and so takes some that meet.
  Require(&from == &to, CL_MEM_COPY_OVERLAP);
  call.queue.EnqueueForVerdict(copy, call.Waits(), event);
}

void EnqueueFill(cl_command_queue queue, cl_mem handle, const void* pattern, size_t pattern_size,
                 size_t offset, size_t size, cl_uint wait_count, const cl_event* waits,
                 cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& buffer = call.Buffer(handle);
  CheckRange(buffer, offset, size);
  CheckPattern(pattern, pattern_size, offset, size);
  Require(call.queue.device->version >= 120, CL_INVALID_OPERATION);
  call.AddFill(CL_COMMAND_FILL_BUFFER, buffer, {offset, 0, 0}, {size, 1, 1}, pattern, pattern_size);
}

void* EnqueueMap(cl_command_queue queue, cl_mem handle, cl_bool blocking, cl_map_flags flags,
                 size_t offset, size_t size, cl_uint wait_count, const cl_event* waits,
                 cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& buffer = call.Buffer(handle);
  Require(size != 0, CL_INVALID_VALUE);
  CheckRange(buffer, offset, size);
  return call.AddMap(CL_COMMAND_MAP_BUFFER, buffer, flags, {offset, 0, 0}, {size, 1, 1}, blocking);
}

void EnqueueUnmap(cl_command_queue queue, cl_mem handle, void* pointer, cl_uint wait_count,
                  const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Transfer::EnqueueUnmap(CL_COMMAND_UNMAP_MEM_OBJECT, call.queue, call.AnyMemory(handle), pointer,
                         call.Waits(), event);
}

void EnqueueMigrate(cl_command_queue queue, cl_uint count, const cl_mem* handles,
                    cl_mem_migration_flags flags, cl_uint wait_count, const cl_event* waits,
                    cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Require(count != 0 && handles != nullptr, CL_INVALID_VALUE);
  std::vector<Memory*> memories;
  for (cl_mem handle : std::span(handles, count)) memories.push_back(&call.AnyMemory(handle));
  call.AddMigration(CL_COMMAND_MIGRATE_MEM_OBJECTS, memories, flags);
}

}  // namespace

void AddBufferCommandEntries(cl_icd_dispatch& table) {
  table.clEnqueueReadBuffer = kEntry<EnqueueTransfer<Direction::kDownload, CL_COMMAND_READ_BUFFER>>;
  table.clEnqueueWriteBuffer = kEntry<EnqueueTransfer<Direction::kUpload, CL_COMMAND_WRITE_BUFFER>>;
  table.clEnqueueReadBufferRect =
      kEntry<EnqueueRectTransfer<Direction::kDownload, CL_COMMAND_READ_BUFFER_RECT>>;
  table.clEnqueueWriteBufferRect =
      kEntry<EnqueueRectTransfer<Direction::kUpload, CL_COMMAND_WRITE_BUFFER_RECT>>;
  table.clEnqueueCopyBuffer = kEntry<EnqueueCopy>;
  table.clEnqueueCopyBufferRect = kEntry<EnqueueRectCopy>;
  table.clEnqueueFillBuffer = kEntry<EnqueueFill>;
  table.clEnqueueMapBuffer = kEntry<EnqueueMap>;
  table.clEnqueueUnmapMemObject = kEntry<EnqueueUnmap>;
  table.clEnqueueMigrateMemObjects = kEntry<EnqueueMigrate>;
}

}  // namespace clutch::client

// Makes the driver's handle of a memory object from its record.
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {
namespace {

// The client enforces the host's side of the flags.
cl_mem_flags DriverFlags(cl_mem_flags flags, const void* host, const void* contents) {
  return (flags & (CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY)) |
         (host != nullptr       ? CL_MEM_USE_HOST_PTR
          : contents != nullptr ? CL_MEM_COPY_HOST_PTR
                                : 0);
}

absl::StatusOr<gpu::Memory> HandleFrom(const wire::CreateBuffer& record, const Memory& memory,
                                       void* contents) {
  const gpu::Context& context = memory.context->handle;
  const cl_mem_flags flags = DriverFlags(record.flags(), memory.host, contents);
  if (record.has_parent()) {
    const cl_buffer_region range = {record.parent().offset(), record.size()};
    return gpu::Memory::Create("clCreateSubBuffer", context.api().clCreateSubBuffer,
                               memory.parent->handle.get(), flags, CL_BUFFER_CREATE_TYPE_REGION,
                               &range);
  }
  return gpu::Memory::Create("clCreateBuffer", context.api().clCreateBuffer, context.get(), flags,
                             record.size(), memory.host != nullptr ? memory.host : contents);
}

absl::StatusOr<gpu::Memory> HandleFrom(const wire::CreateImage& record, const Memory& memory,
                                       void* contents) {
  const gpu::Context& context = memory.context->handle;
  const cl_image_format format = {record.channel_order(), record.channel_type()};
  cl_image_desc shape = {record.type(), record.width(), record.height(), record.depth(),
                         record.array_size()};
  if (memory.parent) shape.buffer = memory.parent->handle.get();
  if (memory.parent || memory.host != nullptr) shape.image_row_pitch = record.row_pitch();
  if (memory.host != nullptr) shape.image_slice_pitch = record.slice_pitch();
  const auto create = [&](auto function, auto... arguments) {
    return gpu::Memory::Create("clCreateImage", function, context.get(),
                               DriverFlags(record.flags(), memory.host, contents), &format,
                               arguments..., memory.host != nullptr ? memory.host : contents);
  };
  if (memory.context->version >= 120) return create(context.api().clCreateImage, &shape);
  if (record.type() == CL_MEM_OBJECT_IMAGE2D)
    return create(context.api().clCreateImage2D, record.width(), record.height(),
                  shape.image_row_pitch);
  return create(context.api().clCreateImage3D, record.width(), record.height(), record.depth(),
                shape.image_row_pitch, shape.image_slice_pitch);
}

absl::StatusOr<gpu::Memory> HandleFrom(const wire::CreatePipe& record, const Memory& memory,
                                       void*) {
  const gpu::Context& context = memory.context->handle;
  return gpu::Memory::Create("clCreatePipe", context.api().clCreatePipe, context.get(),
                             record.flags(), record.packet_size(), record.max_packets(), nullptr);
}

}  // namespace

absl::StatusOr<gpu::Memory> Memory::MakeHandle(void* contents) const {
  return std::visit([&](const auto& own) { return HandleFrom(own, *this, contents); }, record);
}

}  // namespace clutch::worker

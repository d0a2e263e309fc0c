#include "client/api/checks.h"

namespace clutch::client {
namespace {

Sizes ReadOrigin(const Memory& image, const size_t* origin, const Sizes& extent) {
  const Sizes start = ReadSizes(origin);
  for (size_t axis = 0; axis < start.size(); ++axis) {
    const size_t total = image.image->extent[axis];
    Require(extent[axis] != 0 && extent[axis] <= total && start[axis] <= total - extent[axis],
            CL_INVALID_VALUE);
  }
  return start;
}

template <Direction kDirection, cl_command_type kType, typename Pointer>
void EnqueueImageTransfer(cl_command_queue queue, cl_mem handle, cl_bool blocking,
                          const size_t* origin, const size_t* region, size_t row_pitch,
                          size_t slice_pitch, Pointer host, cl_uint wait_count,
                          const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& image = call.Image(handle);
  const Sizes extent = ReadSizes(region);
  const Sizes start = ReadOrigin(image, origin, extent);
  const size_t row_bytes = extent[0] * image.pixel_bytes();
  if (row_pitch == 0) row_pitch = row_bytes;
  // The layers of a one-dimensional array are its rows, and lie a slice pitch apart.
  if (image.type == CL_MEM_OBJECT_IMAGE1D_ARRAY && slice_pitch != 0)
    row_pitch = std::exchange(slice_pitch, 0);
  size_t tight_slice = 0;
  size_t total = 0;
  Require(row_pitch >= row_bytes && !__builtin_mul_overflow(row_pitch, extent[1], &tight_slice),
          CL_INVALID_VALUE);
  if (slice_pitch == 0 || extent[2] == 1) slice_pitch = tight_slice;
  Require(slice_pitch >= tight_slice && !__builtin_mul_overflow(slice_pitch, extent[2], &total),
          CL_INVALID_VALUE);
  call.AddTransfer(kType, kDirection, image, {start}, extent, host, {row_pitch, slice_pitch},
                   blocking);
}

void EnqueueCopyImage(cl_command_queue queue, cl_mem source, cl_mem target,
                      const size_t* from_origin, const size_t* to_origin, const size_t* region,
                      cl_uint wait_count, const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& from = call.Image(source);
  Memory& to = call.Image(target);
  Require(std::memcmp(&from.image->format, &to.image->format, sizeof(cl_image_format)) == 0,
          CL_IMAGE_FORMAT_MISMATCH);
  const Sizes extent = ReadSizes(region);
  const Sizes from_start = ReadOrigin(from, from_origin, extent);
  const Sizes to_start = ReadOrigin(to, to_origin, extent);
  const Pitches pixels = Pitches::Tight(from.image->extent);
  Require(&from != &to ||
              !BoxesOverlap(pixels.OffsetOf(from_start), pixels.OffsetOf(to_start), extent, pixels),
          CL_MEM_COPY_OVERLAP);
  call.Add(NewCopy(CL_COMMAND_COPY_IMAGE, from, {from_start}, to, {to_start}, extent));
}

struct LinearCopy {
  LinearCopy(const Enqueuing& call, cl_mem image_handle, const size_t* origin, const size_t* region,
             cl_mem buffer_handle, size_t offset)
      : image(&call.Image(image_handle)),
        buffer(call.Buffer(buffer_handle)),
        extent(ReadSizes(region)),
        in_image{ReadOrigin(*image, origin, extent)},
        in_buffer{{offset, 0, 0}} {
    Require(image->parent.get() != &buffer, CL_INVALID_MEM_OBJECT);
    CheckRange(buffer, offset, Volume(extent) * image->pixel_bytes());
    if (image->type != CL_MEM_OBJECT_IMAGE1D_BUFFER) return;
    // Such an image is its buffer's bytes, and PoCL 3.1 crashes when asked to copy it as an image.
    extent[0] *= image->pixel_bytes();
    in_image.origin[0] *= image->pixel_bytes();
    image = image->parent.get();
  }

  Memory* image;
  Memory& buffer;
  Sizes extent;
  Corner in_image;
  const Corner in_buffer;
};

void EnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem buffer,
                              const size_t* origin, const size_t* region, size_t offset,
                              cl_uint wait_count, const cl_event* waits,
                              cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  const LinearCopy copy(call, image, origin, region, buffer, offset);
  call.Add(NewCopy(CL_COMMAND_COPY_IMAGE_TO_BUFFER, *copy.image, copy.in_image, copy.buffer,
                   copy.in_buffer, copy.extent));
}

void EnqueueCopyBufferToImage(cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset,
                              const size_t* origin, const size_t* region, cl_uint wait_count,
                              const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  const LinearCopy copy(call, image, origin, region, buffer, offset);
  call.Add(NewCopy(CL_COMMAND_COPY_BUFFER_TO_IMAGE, copy.buffer, copy.in_buffer, *copy.image,
                   copy.in_image, copy.extent));
}

void EnqueueFillImage(cl_command_queue queue, cl_mem handle, const void* color,
                      const size_t* origin, const size_t* region, cl_uint wait_count,
                      const cl_event* waits, cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& image = call.Image(handle);
  Require(color != nullptr, CL_INVALID_VALUE);
  const Sizes extent = ReadSizes(region);
  const size_t color_bytes =
      image.image->format.image_channel_order == CL_DEPTH ? sizeof(cl_float) : sizeof(cl_float4);
  call.AddFill(CL_COMMAND_FILL_IMAGE, image, ReadOrigin(image, origin, extent), extent, color,
               color_bytes);
}

void* EnqueueMapImage(cl_command_queue queue, cl_mem handle, cl_bool blocking, cl_map_flags flags,
                      const size_t* origin, const size_t* region, size_t* row_pitch,
                      size_t* slice_pitch, cl_uint wait_count, const cl_event* waits,
                      cl_event* event) MAY_UNLOCK {
  const Enqueuing call(queue, wait_count, waits, event);
  Memory& image = call.Image(handle);
  const Sizes extent = ReadSizes(region);
  const Sizes start = ReadOrigin(image, origin, extent);
  const cl_image_desc& description = image.image->description;
  Require(row_pitch != nullptr && (slice_pitch != nullptr || description.image_slice_pitch == 0),
          CL_INVALID_VALUE);
  *row_pitch = description.image_row_pitch;
  if (slice_pitch != nullptr) *slice_pitch = description.image_slice_pitch;
  return call.AddMap(CL_COMMAND_MAP_IMAGE, image, flags, start, extent, blocking);
}

}  // namespace

void AddImageCommandEntries(cl_icd_dispatch& table) {
  table.clEnqueueReadImage =
      kEntry<EnqueueImageTransfer<Direction::kDownload, CL_COMMAND_READ_IMAGE, void*>>;
  table.clEnqueueWriteImage =
      kEntry<EnqueueImageTransfer<Direction::kUpload, CL_COMMAND_WRITE_IMAGE, const void*>>;
  table.clEnqueueCopyImage = kEntry<EnqueueCopyImage>;
  table.clEnqueueCopyImageToBuffer = kEntry<EnqueueCopyImageToBuffer>;
  table.clEnqueueCopyBufferToImage = kEntry<EnqueueCopyBufferToImage>;
  table.clEnqueueFillImage = kEntry<EnqueueFillImage>;
  table.clEnqueueMapImage = kEntry<EnqueueMapImage>;
}

}  // namespace clutch::client

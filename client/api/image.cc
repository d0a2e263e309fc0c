#include "client/api/checks.h"

namespace clutch::client {
namespace {

// Zero for a format that OpenCL does not define.
size_t PixelBytes(const cl_image_format& format) {
  const cl_channel_order order = format.image_channel_order;
  const bool rgb = order == CL_RGB || order == CL_RGBx;
  size_t channel = 0;
  switch (format.image_channel_data_type) {
    case CL_UNORM_SHORT_565:
    case CL_UNORM_SHORT_555:
      return rgb ? 2 : 0;
    case CL_UNORM_INT_101010:
      return rgb ? 4 : 0;
    case CL_UNORM_INT_101010_2:
      return order == CL_RGBA ? 4 : 0;
    case CL_SNORM_INT8:
    case CL_UNORM_INT8:
    case CL_SIGNED_INT8:
    case CL_UNSIGNED_INT8:
      channel = 1;
      break;
    case CL_SNORM_INT16:
    case CL_UNORM_INT16:
    case CL_SIGNED_INT16:
    case CL_UNSIGNED_INT16:
    case CL_HALF_FLOAT:
      channel = 2;
      break;
    case CL_SIGNED_INT32:
    case CL_UNSIGNED_INT32:
    case CL_FLOAT:
      channel = 4;
      break;
    default:
      return 0;
  }
  switch (order) {
    case CL_R:
    case CL_A:
    case CL_INTENSITY:
    case CL_LUMINANCE:
    case CL_DEPTH:
      return channel;
    case CL_RG:
    case CL_RA:
    case CL_Rx:
      return 2 * channel;
    case CL_RGx:
    case CL_sRGB:
      return 3 * channel;
    case CL_RGBA:
    case CL_BGRA:
    case CL_ARGB:
    case CL_ABGR:
    case CL_sRGBA:
    case CL_sBGRA:
    case CL_sRGBx:
      return 4 * channel;
    default:
      return 0;
  }
}

bool IsImageType(cl_mem_object_type type) {
  return type >= CL_MEM_OBJECT_IMAGE2D && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER;
}

const std::vector<cl_image_format>& SupportedFormats(Context& context, cl_mem_flags flags,
                                                     cl_mem_object_type type) MAY_UNLOCK {
  flags &= kKernelAccess | CL_MEM_KERNEL_READ_AND_WRITE;
  if (const auto known = context.image_formats.find({flags, type});
      known != context.image_formats.end())
    return known->second;
  wire::Call call;
  wire::ListImageFormats& list = *call.mutable_list_image_formats();
  list.set_context(context.id);
  list.set_flags(flags != 0 ? flags : CL_MEM_READ_WRITE);
  list.set_type(type);
  const wire::Answer answer = context.session.Call(call);
  std::vector<cl_image_format> formats;
  for (const auto& listed : answer.image_formats().formats()) {
    const cl_image_format format = {listed.channel_order(), listed.channel_type()};
    if (PixelBytes(format) != 0) formats.push_back(format);
  }
  return context.image_formats.try_emplace({flags, type}, std::move(formats)).first->second;
}

// Sets the shape's extent, and zeroes the dimensions that its type lacks.
void MeasureImage(const Context& context, ImageShape& shape) {
  cl_image_desc& image = shape.description;
  const auto limit = [&](cl_device_info name) { return context.Largest<size_t>(name); };
  const cl_mem_object_type type = image.image_type;
  const bool flat = type == CL_MEM_OBJECT_IMAGE2D || type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
  const bool array = type == CL_MEM_OBJECT_IMAGE1D_ARRAY || type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
  Sizes limits = {limit(type == CL_MEM_OBJECT_IMAGE1D_BUFFER ? CL_DEVICE_IMAGE_MAX_BUFFER_SIZE
                                                             : CL_DEVICE_IMAGE2D_MAX_WIDTH),
                  limit(CL_DEVICE_IMAGE2D_MAX_HEIGHT), 1};
  shape.extent = {image.image_width, flat ? image.image_height : 1, 1};
  if (type == CL_MEM_OBJECT_IMAGE3D) {
    shape.extent = {image.image_width, image.image_height, image.image_depth};
    limits = {limit(CL_DEVICE_IMAGE3D_MAX_WIDTH), limit(CL_DEVICE_IMAGE3D_MAX_HEIGHT),
              limit(CL_DEVICE_IMAGE3D_MAX_DEPTH)};
  } else {
    image.image_depth = 0;
    if (!flat) image.image_height = 0;
  }
  if (array) {
    shape.extent[flat ? 2 : 1] = image.image_array_size;
    limits[flat ? 2 : 1] = limit(CL_DEVICE_IMAGE_MAX_ARRAY_SIZE);
  } else {
    image.image_array_size = 0;
  }
  for (size_t axis = 0; axis < limits.size(); ++axis) {
    Require(shape.extent[axis] != 0, CL_INVALID_IMAGE_DESCRIPTOR);
    Require(shape.extent[axis] <= limits[axis], CL_INVALID_IMAGE_SIZE);
  }
}

void SetPitches(ImageShape& shape, bool has_storage) {
  constexpr size_t kLargestPitch = size_t{1} << 44;
  cl_image_desc& image = shape.description;
  const bool row_array = image.image_type == CL_MEM_OBJECT_IMAGE1D_ARRAY;
  const bool has_slices = row_array || image.image_depth != 0 || image.image_array_size != 0;
  size_t& row = image.image_row_pitch;
  size_t& slice = image.image_slice_pitch;
  if (!has_slices) slice = 0;
  Require(has_storage || (row == 0 && slice == 0), CL_INVALID_IMAGE_DESCRIPTOR);
  if (row == 0) row = shape.extent[0] * shape.pixel_bytes;
  Require(row >= shape.extent[0] * shape.pixel_bytes && row % shape.pixel_bytes == 0 &&
              row <= kLargestPitch,
          CL_INVALID_IMAGE_DESCRIPTOR);
  const size_t tight_slice = row * (row_array ? 1 : shape.extent[1]);
  if (has_slices && slice == 0) slice = tight_slice;
  Require(!has_slices || (slice >= tight_slice && slice <= kLargestPitch),
          CL_INVALID_IMAGE_DESCRIPTOR);
  shape.pitches = row_array ? Pitches{slice, slice * shape.extent[1]}
                            : Pitches{row, has_slices ? slice : tight_slice};
}

cl_mem CreateImageWithProperties(cl_context handle, const cl_mem_properties* list,
                                 cl_mem_flags flags, const cl_image_format* format,
                                 const cl_image_desc* description, void* host) MAY_UNLOCK {
  Context& context = Context::From(handle);
  auto properties = ReadMemoryProperties(list);
  Require(context.Largest<cl_bool>(CL_DEVICE_IMAGE_SUPPORT), CL_INVALID_OPERATION);
  // Programs pass this flag here too, though it belongs to the query of formats.
  flags &= ~CL_MEM_KERNEL_READ_AND_WRITE;
  const cl_mem_flags own_flags = CheckMemoryFlags(context, flags);
  Require(format != nullptr && PixelBytes(*format) != 0, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  Require(description != nullptr && IsImageType(description->image_type) &&
              description->num_mip_levels == 0 && description->num_samples == 0,
          CL_INVALID_IMAGE_DESCRIPTOR);
  CheckHostPointer(flags, host);
  const bool needs_parent = description->image_type == CL_MEM_OBJECT_IMAGE1D_BUFFER;
  const Memory* parent = Memory::Find(description->buffer);
  Require(parent != nullptr ? parent->context.get() == &context &&
                                  (needs_parent ? parent->is_buffer()
                                                : description->image_type == CL_MEM_OBJECT_IMAGE2D)
                            : description->buffer == nullptr && !needs_parent,
          CL_INVALID_IMAGE_DESCRIPTOR);

  ImageShape shape = {*format, *description, PixelBytes(*format)};
  MeasureImage(context, shape);
  SetPitches(shape, host != nullptr || parent != nullptr);
  Require(parent == nullptr || shape.pitches.slice <= parent->size, CL_INVALID_IMAGE_DESCRIPTOR);
  Require(Volume(shape.extent) * shape.pixel_bytes <= context.max_allocation_bytes,
          CL_INVALID_IMAGE_SIZE);
  const auto image = Memory::CreateImage(
      context, parent != nullptr ? InheritFlags(flags, *parent) : own_flags, shape, host);
  Transfer::UploadFirstContents(*image, host);
  image->properties = std::move(properties);
  return image->Retain();
}

cl_mem CreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                   const cl_image_desc* description, void* host) MAY_UNLOCK {
  return CreateImageWithProperties(context, nullptr, flags, format, description, host);
}

// OpenCL 1.1 has no descriptor, and calls its faults CL_INVALID_IMAGE_SIZE.
cl_mem CreateOldImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                      const cl_image_desc& description, void* host) MAY_UNLOCK {
  try {
    return CreateImage(context, flags, format, &description, host);
  } catch (const Refusal& refusal) {
    Refuse(refusal.code == CL_INVALID_IMAGE_DESCRIPTOR ? CL_INVALID_IMAGE_SIZE : refusal.code);
  }
}

cl_mem CreateImage2d(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                     size_t width, size_t height, size_t row_pitch, void* host) MAY_UNLOCK {
  return CreateOldImage(context, flags, format,
                        {CL_MEM_OBJECT_IMAGE2D, width, height, 0, 0, row_pitch}, host);
}

cl_mem CreateImage3d(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                     size_t width, size_t height, size_t depth, size_t row_pitch,
                     size_t slice_pitch, void* host) MAY_UNLOCK {
  return CreateOldImage(context, flags, format,
                        {CL_MEM_OBJECT_IMAGE3D, width, height, depth, 0, row_pitch, slice_pitch},
                        host);
}

void GetSupportedImageFormats(cl_context handle, cl_mem_flags flags, cl_mem_object_type type,
                              cl_uint capacity, cl_image_format* formats,
                              cl_uint* count) MAY_UNLOCK {
  Context& context = Context::From(handle);
  CheckMemoryFlags(context, flags & ~CL_MEM_KERNEL_READ_AND_WRITE);
  Require(IsImageType(type) && (formats == nullptr || capacity != 0), CL_INVALID_VALUE);
  const std::vector<cl_image_format>& supported = SupportedFormats(context, flags, type);
  if (count != nullptr) *count = supported.size();
  if (formats != nullptr)
    std::copy_n(supported.begin(), std::min<size_t>(capacity, supported.size()), formats);
}

void GetImageInfo(cl_mem handle, cl_image_info name, size_t capacity, void* value, size_t* size) {
  const Memory& image = Memory::From(handle);
  Require(image.image.has_value(), CL_INVALID_MEM_OBJECT);
  const cl_image_desc& description = image.image->description;
  const InfoResult result = {capacity, value, size};
  switch (name) {
    case CL_IMAGE_FORMAT:
      return result.Value<cl_image_format>(image.image->format);
    case CL_IMAGE_ELEMENT_SIZE:
      return result.Value<size_t>(image.image->pixel_bytes);
    case CL_IMAGE_ROW_PITCH:
      return result.Value<size_t>(description.image_row_pitch);
    case CL_IMAGE_SLICE_PITCH:
      return result.Value<size_t>(description.image_slice_pitch);
    case CL_IMAGE_WIDTH:
      return result.Value<size_t>(description.image_width);
    case CL_IMAGE_HEIGHT:
      return result.Value<size_t>(description.image_height);
    case CL_IMAGE_DEPTH:
      return result.Value<size_t>(description.image_depth);
    case CL_IMAGE_ARRAY_SIZE:
      return result.Value<size_t>(description.image_array_size);
    case CL_IMAGE_BUFFER:
      return result.Value<cl_mem>(description.buffer);
    case CL_IMAGE_NUM_MIP_LEVELS:
    case CL_IMAGE_NUM_SAMPLES:
      return result.Value<cl_uint>(0);
    default:
      Refuse(CL_INVALID_VALUE);
  }
}

}  // namespace

void AddImageEntries(cl_icd_dispatch& table) {
  table.clCreateImage = kEntry<CreateImage>;
  table.clCreateImageWithProperties = kEntry<CreateImageWithProperties>;
  table.clCreateImage2D = kEntry<CreateImage2d>;
  table.clCreateImage3D = kEntry<CreateImage3d>;
  table.clGetSupportedImageFormats = kEntry<GetSupportedImageFormats>;
  table.clGetImageInfo = kEntry<GetImageInfo>;
}

}  // namespace clutch::client

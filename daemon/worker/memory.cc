#include <sys/mman.h>

#include <bit>

#include "daemon/worker/creation.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

// The client enforces the host's side of the flags.
constexpr cl_mem_flags kKernelAccess = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
constexpr uint64_t kMaxBytes = uint64_t{1} << 46;

absl::Status OutOfHostMemory(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? status
                                         : gpu::ClError(CL_OUT_OF_HOST_MEMORY, Message(status));
}

absl::Status CheckRange(uint64_t offset, uint64_t size, uint64_t total) {
  if (size != 0 && size <= total && offset <= total - size) return absl::OkStatus();
  return absl::InvalidArgumentError("a size is zero, or overflows what should hold it");
}

Created<Memory> NewMemory(uint64_t context, const char* kind, uint64_t bytes, Scope& scope) {
  RETURN_IF_ERROR(CheckRange(0, bytes, kMaxBytes));
  auto memory = std::make_shared<Memory>(Memory{.kind = kind, .bytes = bytes});
  ASSIGN_OR_RETURN(memory->context, scope.objects.Get<Context>(context));
  return memory;
}

absl::Status Allocate(Memory& memory, cl_mem_flags flags, void* host) {
  const gpu::Context& context = memory.context->handle;
  ASSIGN_OR_RETURN(memory.handle,
                   gpu::Memory::Create("clCreateBuffer", context.api().clCreateBuffer,
                                       context.get(), flags, memory.bytes, host));
  return absl::OkStatus();
}

// Pages that read as zero and take no memory.
absl::StatusOr<Mapping> Zeros(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return OutOfHostMemory(SystemError("cannot map ", bytes, " bytes"));
  return Mapping(pages, bytes);
}

absl::Status Clear(Memory& memory) {
  Context& context = *memory.context;
  if (context.cpu_only) return absl::OkStatus();
  if (!context.clearing_queue) {
    ASSIGN_OR_RETURN(context.clearing_queue,
                     gpu::CreateQueue(context.handle.get(), context.devices.front()->handle));
  }
  const gpu::Queue& queue = context.clearing_queue;
  memory.clearing = std::make_shared<Clearing>();
  const cl_ulong zero = 0;
  // In pieces: NVIDIA's driver does not finish a fill of many gigabytes.
  constexpr uint64_t kPieceBytes = uint64_t{1} << 30;
  for (uint64_t offset = 0; offset < memory.bytes; offset += kPieceBytes) {
    const uint64_t bytes = std::min(kPieceBytes, memory.bytes - offset);
    gpu::Event& cleared = memory.clearing->pieces.emplace_back();
    RETURN_IF_ERROR(
        gpu::Check(queue.api().clEnqueueFillBuffer(queue.get(), memory.handle.get(), &zero,
                                                   bytes % sizeof zero == 0 ? sizeof zero : 1,
                                                   offset, bytes, 0, nullptr, cleared.out()),
                   "clearing a buffer"));
  }
  return gpu::Check(queue.api().clFlush(queue.get()), "clFlush");
}

absl::Status AllocateCleared(Memory& memory, cl_mem_flags flags) {
  if (memory.context->version < 120 && !memory.context->cpu_only) {
    ASSIGN_OR_RETURN(const Mapping zeros, Zeros(memory.bytes));
    return Allocate(memory, flags | CL_MEM_COPY_HOST_PTR, zeros.data());
  }
  RETURN_IF_ERROR(Allocate(memory, flags, nullptr));
  return Clear(memory);
}

Created<Memory> Parent(Memory& child, uint64_t id, const Scope& scope) {
  ASSIGN_OR_RETURN(auto parent, scope.objects.GetMemory(id, *child.context));
  child.clearing = parent->clearing;
  return WithHandle(std::move(parent));
}

// Gives the object its place in a region, and returns its address.
absl::StatusOr<char*> PlaceInRegion(Memory& memory, const wire::Place& place, uint64_t bytes,
                                    const Scope& scope) {
  ASSIGN_OR_RETURN(const auto region, scope.objects.Get<Region>(place.id()));
  RETURN_IF_ERROR(CheckRange(place.offset(), bytes, region->pages.size()));
  memory.storage = region;
  memory.zero_copy = true;
  return region->pages.data() + place.offset();
}

// From an image's pitches, which the driver checks against its sizes. Zero after an overflow.
uint64_t PitchedBytes(const wire::CreateImage& image) {
  const uint64_t layers = std::max(image.depth(), image.array_size());
  uint64_t bytes = 0;
  return (layers != 0 ? __builtin_mul_overflow(image.slice_pitch(), layers, &bytes)
                      : __builtin_mul_overflow(image.row_pitch(),
                                               std::max<uint64_t>(image.height(), 1), &bytes))
             ? 0
             : bytes;
}

}  // namespace

Created<Region> Create(const wire::CreateRegion& request, Scope& scope) {
  RETURN_IF_ERROR(CheckRange(0, request.size(), kMaxBytes));
  Fd fd;
  if (request.shared()) {
    ASSIGN_OR_RETURN(fd, scope.descriptors.TakeDescriptor());
  }
  auto pages = fd ? Mapping::Shared(fd.get(), request.size()) : Mapping::Private(request.size());
  if (!pages.ok()) return OutOfHostMemory(pages.status());
  auto region = std::make_shared<Region>();
  region->pages = *std::move(pages);
  const std::span all(region->pages.data(), region->pages.size());
  if (!fd) madvise(all.data(), all.size(), MADV_HUGEPAGE);
  // Drivers fork to run their linkers.
  madvise(all.data(), all.size(), MADV_DONTFORK);
  if (request.pin_for() == 0) return region;

  ASSIGN_OR_RETURN(const auto context, scope.objects.Get<Context>(request.pin_for()));
  if (context->cpu_only) return region;
  // Where the driver will not pin these pages, it copies them.
  auto pin = gpu::Pin::Create(context->handle.get(), context->devices.front()->handle, all);
  if (pin.ok()) region->pin.emplace(*std::move(pin));
  return region;
}

Created<Memory> Create(const wire::CreateBuffer& request, Scope& scope) {
  ASSIGN_OR_RETURN(auto memory, NewMemory(request.context(), "buffer", request.size(), scope));
  const cl_mem_flags flags = request.flags() & kKernelAccess;
  if (request.has_parent() || request.has_svm()) {
    const wire::Place& place = request.has_svm() ? request.svm() : request.parent();
    ASSIGN_OR_RETURN(const auto parent, Parent(*memory, place.id(), scope));
    RETURN_IF_ERROR(CheckRange(place.offset(), memory->bytes,
                               request.has_svm() ? parent->svm.size() : parent->bytes));
    memory->storage = parent;
    memory->zero_copy = parent->zero_copy;
    memory->kind = "sub-buffer";
    if (request.has_svm()) {
      RETURN_IF_ERROR(Allocate(*memory, flags | CL_MEM_USE_HOST_PTR, &parent->svm[place.offset()]));
      return memory;
    }
    const cl_buffer_region range = {place.offset(), memory->bytes};
    const auto make_handle = [whole = parent.get(), flags, range] {
      return gpu::Memory::Create("clCreateSubBuffer", whole->handle.api().clCreateSubBuffer,
                                 whole->handle.get(), flags, CL_BUFFER_CREATE_TYPE_REGION, &range);
    };
    if (memory->context->quirks.needs_brief_sub_buffers) {
      memory->make_handle = make_handle;
    } else {
      ASSIGN_OR_RETURN(memory->handle, make_handle());
    }
    return memory;
  }

  ASSIGN_OR_RETURN(memory->charge, scope.daemon.ChargeMemory(memory->bytes));
  if (!request.has_region()) {
    RETURN_IF_ERROR(AllocateCleared(*memory, flags));
    return memory;
  }
  ASSIGN_OR_RETURN(char* const host,
                   PlaceInRegion(*memory, request.region(), memory->bytes, scope));
  RETURN_IF_ERROR(Allocate(*memory, flags | CL_MEM_USE_HOST_PTR, host));
  return memory;
}

Created<Memory> Create(const wire::CreateSvm& request, Scope& scope) {
  Fd fd;
  if (request.shared()) {
    ASSIGN_OR_RETURN(fd, scope.descriptors.TakeDescriptor());
  }
  ASSIGN_OR_RETURN(auto memory, NewMemory(request.context(), "svm", request.size(), scope));
  const std::shared_ptr<Context> context = memory->context;
  if (context->version < 200 || (fd && !context->cpu_only)) {
    return gpu::Check(CL_INVALID_OPERATION, "clSVMAlloc");
  }
  // Whole pages, because the client maps the same addresses.
  const size_t page_bytes = RoundUp(memory->bytes, kPageBytes);
  if (fd) {
    ASSIGN_OR_RETURN(const size_t sealed, SealedSize(fd.get()));
    RETURN_IF_ERROR(CheckRange(0, page_bytes, sealed));
  }
  ASSIGN_OR_RETURN(memory->charge, scope.daemon.ChargeMemory(memory->bytes));
  const auto allocate = [&](size_t bytes) {
    return context->handle.api().clSVMAlloc(context->handle.get(), request.flags(), bytes, 0);
  };
  // A CPU driver takes it from the heap, all of whose addresses a client may have reserved, as
  // sanitizers do. A block this large lies outside the heap, and its untouched pages cost nothing.
  constexpr size_t kOutsideHeapBytes = size_t{1} << 30;
  void* allocation = nullptr;
  if (request.elsewhere() && context->cpu_only)
    allocation = allocate(std::max(page_bytes, kOutsideHeapBytes) + kPageBytes);
  if (allocation == nullptr) allocation = allocate(page_bytes + kPageBytes);
  if (allocation == nullptr) return gpu::Check(CL_MEM_OBJECT_ALLOCATION_FAILURE, "clSVMAlloc");
  const uintptr_t address = RoundUp(reinterpret_cast<uintptr_t>(allocation), kPageBytes);
  char* start = std::bit_cast<char*>(address);
  memory->storage =
      std::shared_ptr<void>(allocation, [=, shared = static_cast<bool>(fd)](void* freed) {
        if (shared && mmap(start, page_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
          return;
        }
        context->handle.api().clSVMFree(context->handle.get(), freed);
      });
  // A CPU device's virtual memory is this process's, so shared pages can take its place.
  if (fd) RETURN_IF_ERROR(MapOver(start, page_bytes, fd.get(), 0));
  memory->svm = {start, memory->bytes};
  memory->zero_copy = static_cast<bool>(fd);
  RETURN_IF_ERROR(Allocate(*memory, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, start));
  RETURN_IF_ERROR(Clear(*memory));
  // A kernel can reach it through pointers, with no command that names it.
  if (const std::shared_ptr<Clearing> clearing = std::move(memory->clearing)) {
    const gpu::Queue& queue = context->clearing_queue;
    RETURN_IF_ERROR(gpu::Check(queue.api().clFinish(queue.get()), "clearing new memory"));
    RETURN_IF_ERROR(clearing->Ended().status());
  }
  scope.answer.add_numbers(address);
  return memory;
}

Created<Memory> Create(const wire::CreateImage& request, Scope& scope) {
  constexpr size_t kLargestPixel = 16;
  uint64_t pixels = 1;
  for (const uint64_t count :
       {request.width(), request.height(), request.depth(), request.array_size()}) {
    if (__builtin_mul_overflow(pixels, std::max<uint64_t>(count, 1), &pixels)) pixels = 0;
  }
  ASSIGN_OR_RETURN(auto memory, NewMemory(request.context(), "image", pixels, scope));
  const Context& context = *memory->context;
  const cl_icd_dispatch& api = context.handle.api();
  const cl_image_format format = {request.channel_order(), request.channel_type()};
  cl_image_desc shape = {request.type(), request.width(), request.height(), request.depth(),
                         request.array_size()};
  cl_mem_flags flags = request.flags() & kKernelAccess;
  Mapping zeros;
  char* host = nullptr;
  if (request.parent() != 0) {
    ASSIGN_OR_RETURN(const auto parent, Parent(*memory, request.parent(), scope));
    shape.buffer = parent->handle.get();
    shape.image_row_pitch = request.row_pitch();
    memory->storage = parent;
  } else if (request.has_region()) {
    ASSIGN_OR_RETURN(host, PlaceInRegion(*memory, request.region(), PitchedBytes(request), scope));
    flags |= CL_MEM_USE_HOST_PTR;
    shape.image_row_pitch = request.row_pitch();
    shape.image_slice_pitch = request.slice_pitch();
  } else if (!context.cpu_only) {
    ASSIGN_OR_RETURN(zeros, Zeros(pixels * kLargestPixel));
    host = zeros.data();
    flags |= CL_MEM_COPY_HOST_PTR;
  }
  const auto create = [&](auto function, auto... arguments) {
    return gpu::Memory::Create("clCreateImage", function, context.handle.get(), flags, &format,
                               arguments..., host);
  };
  ASSIGN_OR_RETURN(
      memory->handle,
      context.version >= 120 ? create(api.clCreateImage, &shape)
      : request.type() == CL_MEM_OBJECT_IMAGE2D
          ? create(api.clCreateImage2D, request.width(), request.height(), shape.image_row_pitch)
          : create(api.clCreateImage3D, request.width(), request.height(), request.depth(),
                   shape.image_row_pitch, shape.image_slice_pitch));
  memory->pixel_bytes =
      gpu::QueryValue<size_t>(api.clGetImageInfo, memory->handle.get(), CL_IMAGE_ELEMENT_SIZE);
  if (memory->pixel_bytes == 0) return gpu::Check(CL_IMAGE_FORMAT_NOT_SUPPORTED, "clGetImageInfo");
  memory->bytes = pixels * memory->pixel_bytes;
  if (memory->zero_copy) RETURN_IF_ERROR(CheckRange(0, memory->bytes, PitchedBytes(request)));
  if (request.parent() == 0) {
    ASSIGN_OR_RETURN(memory->charge, scope.daemon.ChargeMemory(memory->bytes));
  }
  return memory;
}

Created<Memory> Create(const wire::CreatePipe& request, Scope& scope) {
  const uint64_t bytes = uint64_t{request.packet_size()} * request.max_packets();
  ASSIGN_OR_RETURN(auto memory, NewMemory(request.context(), "pipe", bytes, scope));
  const gpu::Context& context = memory->context->handle;
  if (memory->context->version < 200) return gpu::Check(CL_INVALID_OPERATION, "clCreatePipe");
  ASSIGN_OR_RETURN(memory->charge, scope.daemon.ChargeMemory(bytes));
  ASSIGN_OR_RETURN(
      memory->handle,
      gpu::Memory::Create("clCreatePipe", context.api().clCreatePipe, context.get(),
                          request.flags(), request.packet_size(), request.max_packets(), nullptr));
  return memory;
}

absl::Status Handle(const wire::ListImageFormats& request, Scope& scope) {
  ASSIGN_OR_RETURN(const auto context, scope.objects.Get<Context>(request.context()));
  const auto list = [&](auto... result) {
    return gpu::Check(context->handle.api().clGetSupportedImageFormats(
                          context->handle.get(), request.flags(), request.type(), result...),
                      "clGetSupportedImageFormats");
  };
  cl_uint count = 0;
  RETURN_IF_ERROR(list(0, nullptr, &count));
  std::vector<cl_image_format> formats(count);
  if (count != 0) RETURN_IF_ERROR(list(count, formats.data(), nullptr));
  for (const cl_image_format& format : formats) {
    scope.answer.add_numbers(format.image_channel_order);
    scope.answer.add_numbers(format.image_channel_data_type);
  }
  return absl::OkStatus();
}

}  // namespace clutch::worker

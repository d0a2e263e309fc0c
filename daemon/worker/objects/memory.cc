#include <sys/mman.h>

#include <bit>

#include "daemon/worker/objects/clearing.h"
#include "daemon/worker/objects/creation.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

constexpr uint64_t kMaxBytes = uint64_t{1} << 46;

absl::Status OutOfHostMemory(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? status
                                         : gpu::ClError(CL_OUT_OF_HOST_MEMORY, Message(status));
}

absl::Status CheckRange(uint64_t offset, uint64_t size, uint64_t total) {
  if (size != 0 && size <= total && offset <= total - size) return absl::OkStatus();
  return absl::InvalidArgumentError("a size is zero, or overflows what should hold it");
}

template <typename Record>
Created<Memory> NewMemory(const Record& record, const char* kind, uint64_t bytes, Scope& scope) {
  RETURN_IF_ERROR(CheckRange(0, bytes, kMaxBytes));
  auto memory = std::make_shared<Memory>();
  memory->record = record;
  memory->kind = kind;
  memory->bytes = bytes;
  ASSIGN_OR_RETURN(memory->context, scope.objects.Get<Context>(record.context()));
  return memory;
}

absl::Status ChargeFor(Memory& memory, Scope& scope) {
  ASSIGN_OR_RETURN(memory.charge, scope.daemon.ChargeMemory(memory.bytes));
  ASSIGN_OR_RETURN(memory.residence, Residence::Take(memory, scope.daemon.status(), scope.claim));
  return absl::OkStatus();
}

absl::Status Allocate(Memory& memory, void* contents = nullptr) {
  ASSIGN_OR_RETURN(memory.handle, memory.MakeHandle(contents));
  return absl::OkStatus();
}

// Pages that read as zero and take no memory.
absl::StatusOr<Mapping> Zeros(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return OutOfHostMemory(SystemError("cannot map ", bytes, " bytes"));
  return Mapping(pages, bytes);
}

absl::Status AllocateCleared(Memory& memory) {
  Context& context = *memory.context;
  if (context.cpu_only) return Allocate(memory);
  if (context.version < 120) {
    ASSIGN_OR_RETURN(const Mapping zeros, Zeros(memory.bytes));
    return Allocate(memory, zeros.data());
  }
  RETURN_IF_ERROR(Allocate(memory));
  memory.clearing = std::make_shared<Clearing>(Clearing{memory.handle.get(), memory.bytes});
  if (context.devices.size() > 1) return absl::OkStatus();
  return memory.clearing->Start(context, context.devices.front()->handle);
}

// A kernel can reach shared virtual memory through pointers, with no command that names it.
absl::Status ClearNow(const Memory& memory) {
  Context& context = *memory.context;
  cl_device_id device = context.devices.front()->handle;
  Clearing clearing = {memory.handle.get(), memory.bytes};
  RETURN_IF_ERROR(clearing.Start(context, device));
  const gpu::Queue& queue = context.upkeep_queues.at(device);
  RETURN_IF_ERROR(gpu::Check(queue.api().clFinish(queue.get()), "clearing new memory"));
  return clearing.Ended().status();
}

absl::Status SetParent(Memory& child, uint64_t id, Scope& scope) {
  ASSIGN_OR_RETURN(auto parent, scope.objects.GetMemory(id, *child.context));
  if (parent->root().swapped) {
    scope.claim = {.device = child.context->devices.front()->bit, .movable = true};
    return gpu::ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE, "a buffer's memory is on the host");
  }
  child.clearing = parent->clearing;
  if (!parent->handle) RETURN_IF_ERROR(Allocate(*parent));
  parent->is_parent = true;
  child.parent = std::move(parent);
  return absl::OkStatus();
}

absl::Status PlaceInRegion(Memory& memory, const wire::Place& place, uint64_t bytes,
                           const Scope& scope) {
  ASSIGN_OR_RETURN(const auto region, scope.objects.Get<Region>(place.id()));
  RETURN_IF_ERROR(CheckRange(place.offset(), bytes, region->pages.size()));
  memory.storage = region;
  memory.zero_copy = true;
  memory.in_shared_region = region->shared;
  memory.host = region->pages.data() + place.offset();
  return absl::OkStatus();
}

absl::StatusOr<Mapping> MapRegion(const wire::CreateRegion& request, std::span<const Fd> files,
                                  const Channel& channel) {
  if (request.has_staging_offset()) {
    if (channel.area() == nullptr) return absl::InvalidArgumentError("the job has no staging area");
    return channel.area()->Map(request.staging_offset(), request.size());
  }
  return request.files() != 0 ? Mapping::Shared(files, request.size())
                              : Mapping::Private(request.size());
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
  ASSIGN_OR_RETURN(scope.files, scope.channel.in().TakeDescriptors(request.files()));
  auto pages = MapRegion(request, scope.files, scope.channel);
  if (!pages.ok()) return OutOfHostMemory(pages.status());
  auto region = std::make_shared<Region>();
  region->pages = *std::move(pages);
  region->shared = request.files() != 0;
  const std::span all(region->pages.data(), region->pages.size());
  if (request.has_staging_offset()) {
    region->staging_offset = request.staging_offset();
  } else if (request.files() == 0) {
    madvise(all.data(), all.size(), MADV_HUGEPAGE);
  }
  // Drivers fork to run their linkers.
  madvise(all.data(), all.size(), MADV_DONTFORK);
  if (request.pin_for() == 0) return region;

  ASSIGN_OR_RETURN(const auto context, scope.objects.Get<Context>(request.pin_for()));
  if (context->cpu_only) return region;
  if (auto pin = context->Pin(all)) region->pin.emplace(*std::move(pin));
  return region;
}

Created<Memory> Create(const wire::CreateBuffer& request, Scope& scope) {
  ASSIGN_OR_RETURN(auto memory, NewMemory(request, "buffer", request.size(), scope));
  if (request.has_parent() || request.has_svm()) {
    const wire::Place& place = request.has_svm() ? request.svm() : request.parent();
    RETURN_IF_ERROR(SetParent(*memory, place.id(), scope));
    const Memory& parent = *memory->parent;
    RETURN_IF_ERROR(CheckRange(place.offset(), memory->bytes,
                               request.has_svm() ? parent.svm.size() : parent.bytes));
    memory->zero_copy = parent.zero_copy;
    memory->kind = "sub-buffer";
    if (request.has_svm()) memory->host = &parent.svm[place.offset()];
    if (request.has_svm() || !memory->context->quirks.needs_brief_sub_buffers)
      RETURN_IF_ERROR(Allocate(*memory));
    return memory;
  }

  if (request.has_region())
    RETURN_IF_ERROR(PlaceInRegion(*memory, request.region(), memory->bytes, scope));
  if (scope.spares.Reuse(*memory)) return memory;
  RETURN_IF_ERROR(ChargeFor(*memory, scope));
  RETURN_IF_ERROR(request.has_region() ? Allocate(*memory) : AllocateCleared(*memory));
  if (memory->clearing && !memory->clearing->started &&
      (request.flags() & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR))) {
    // With no room for them on the host, they are written to the first device.
    absl::StatusOr<Mapping> pages = Zeros(memory->bytes);
    if (!pages.ok() || scope.daemon.QuotaLeft() < memory->bytes) return memory;
    if (absl::StatusOr<Charge> charge = scope.daemon.ChargeMemory(memory->bytes); charge.ok())
      memory->first_contents =
          std::make_shared<FirstContents>(FirstContents{*charge, *std::move(pages)});
  }
  return memory;
}

Created<Memory> Create(const wire::CreateSvm& request, Scope& scope) {
  const bool shared = request.files() != 0;
  std::vector<Fd>& files = scope.files;
  if (files.empty()) {
    ASSIGN_OR_RETURN(files, scope.channel.in().TakeDescriptors(request.files()));
  }
  wire::CreateBuffer buffer;
  buffer.set_context(request.context());
  buffer.set_flags(CL_MEM_READ_WRITE);
  buffer.set_size(request.size());
  ASSIGN_OR_RETURN(auto memory, NewMemory(buffer, "svm", request.size(), scope));
  const std::shared_ptr<Context> context = memory->context;
  if (context->version < 200 || (shared && !context->cpu_only)) {
    return gpu::Check(CL_INVALID_OPERATION, "clSVMAlloc");
  }
  // Whole pages, because the client maps the same addresses.
  const size_t page_bytes = RoundUp(memory->bytes, kPageBytes);
  if (shared) {
    ASSIGN_OR_RETURN(const size_t sealed, SealedSize(files));
    RETURN_IF_ERROR(CheckRange(0, page_bytes, sealed));
  }
  scope.spares.DropAll();
  RETURN_IF_ERROR(ChargeFor(*memory, scope));
  // Intel's driver refuses a buffer over it that allows more than it does.
  const cl_svm_mem_flags flags =
      (request.flags() & (CL_MEM_SVM_FINE_GRAIN_BUFFER | CL_MEM_SVM_ATOMICS)) | buffer.flags();
  const auto allocate = [&](size_t bytes) {
    return context->handle.api().clSVMAlloc(context->handle.get(), flags, bytes, 0);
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
  memory->storage = std::shared_ptr<void>(allocation, [=](void* freed) {
    if (shared && mmap(start, page_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
      return;
    }
    context->handle.api().clSVMFree(context->handle.get(), freed);
  });
  // A CPU device's virtual memory is this process's, so shared pages can take its place.
  if (shared) RETURN_IF_ERROR(MapOver(start, page_bytes, files));
  memory->svm = {start, memory->bytes};
  memory->zero_copy = shared;
  memory->host = start;
  RETURN_IF_ERROR(Allocate(*memory));
  if (!context->cpu_only) RETURN_IF_ERROR(ClearNow(*memory));
  scope.answer.set_svm_address(address);
  return memory;
}

Created<Memory> Create(const wire::CreateImage& request, Scope& scope) {
  constexpr size_t kLargestPixel = 16;
  uint64_t pixels = 1;
  for (const uint64_t count :
       {request.width(), request.height(), request.depth(), request.array_size()}) {
    if (__builtin_mul_overflow(pixels, std::max<uint64_t>(count, 1), &pixels)) pixels = 0;
  }
  ASSIGN_OR_RETURN(auto memory, NewMemory(request, "image", pixels, scope));
  Mapping zeros;
  if (request.parent() != 0) {
    RETURN_IF_ERROR(SetParent(*memory, request.parent(), scope));
  } else if (request.has_region()) {
    RETURN_IF_ERROR(PlaceInRegion(*memory, request.region(), PitchedBytes(request), scope));
  }
  if (request.parent() == 0 && scope.spares.Reuse(*memory)) return memory;
  if (request.parent() == 0 && !request.has_region() && !memory->context->cpu_only) {
    ASSIGN_OR_RETURN(zeros, Zeros(pixels * kLargestPixel));
  }
  RETURN_IF_ERROR(Allocate(*memory, zeros.data()));
  const cl_icd_dispatch& api = memory->handle.api();
  memory->pixel_bytes =
      gpu::QueryValue<size_t>(api.clGetImageInfo, memory->handle.get(), CL_IMAGE_ELEMENT_SIZE);
  if (memory->pixel_bytes == 0) return gpu::Check(CL_IMAGE_FORMAT_NOT_SUPPORTED, "clGetImageInfo");
  memory->bytes = pixels * memory->pixel_bytes;
  if (memory->zero_copy) RETURN_IF_ERROR(CheckRange(0, memory->bytes, PitchedBytes(request)));
  if (request.parent() == 0) {
    RETURN_IF_ERROR(ChargeFor(*memory, scope));
  }
  return memory;
}

Created<Memory> Create(const wire::CreatePipe& request, Scope& scope) {
  const uint64_t bytes = uint64_t{request.packet_size()} * request.max_packets();
  ASSIGN_OR_RETURN(auto memory, NewMemory(request, "pipe", bytes, scope));
  if (memory->context->version < 200) return gpu::Check(CL_INVALID_OPERATION, "clCreatePipe");
  scope.spares.DropAll();
  RETURN_IF_ERROR(ChargeFor(*memory, scope));
  RETURN_IF_ERROR(Allocate(*memory));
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
    wire::ImageFormats::Format& listed = *scope.answer.mutable_image_formats()->add_formats();
    listed.set_channel_order(format.image_channel_order);
    listed.set_channel_type(format.image_channel_data_type);
  }
  return absl::OkStatus();
}

}  // namespace clutch::worker

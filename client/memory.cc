#include "client/memory.h"

#include <sys/mman.h>

#include <bit>

#include "client/address_space.h"
#include "client/transfer.h"

namespace clutch::client {
namespace {

// A smaller ALLOC_HOST_PTR buffer is not worth pages of its own.
constexpr size_t kMinOwnRegionBytes = size_t{64} << 10;

template <typename Handle>
absl::flat_hash_set<Handle>& Living() {
  static auto& handles = *new absl::flat_hash_set<Handle>;
  return handles;
}

// The worker picks the address of shared virtual memory, and it may be in use in this process.
constexpr int kSvmAttempts = 64;

}  // namespace

Memory* Memory::Find(cl_mem handle) {
  return Living<cl_mem>().contains(handle) ? &From(handle) : nullptr;
}

Memory::Memory(Context& context, cl_mem_object_type type, cl_mem_flags flags, size_t size)
    : ContextMember(context), type(type), flags(flags), size(size) {
  job.RequireAlive();
  Living<cl_mem>().insert(handle());
}

Memory::~Memory() {
  Living<cl_mem>().erase(handle());
  // The worker lets go before the storage can serve another buffer.
  ReleaseInWorker();
  if (mirror_ || is_svm) context->order.device_visible.Remove(HostBytes());
  if (storage_ && !in_place_) context->pinned.erase(storage_.region()->pages.data());
  exposure_.reset();
  // Its addresses make room for the private copy of adopted pages.
  storage_ = {};
  adoption_.reset();
  PostDestructorCallbacks(destructor_callbacks);
}

char* Memory::in_place() const {
  if (image) return nullptr;
  if (parent) return parent->in_place() != nullptr ? parent->in_place() + offset : nullptr;
  if (!in_place_) return nullptr;
  return is_svm ? host : storage_.data();
}

char* Memory::MapBase() {
  if (host != nullptr) return host;
  if (parent && !image) return parent->MapBase() + offset;
  if (storage_) {
    if (!exposure_) exposure_.emplace(std::span(storage_.data(), size));
    return storage_.data();
  }
  if (shadow_.data() == nullptr) {
    absl::StatusOr<Mapping> pages = Mapping::Private(size);
    Require(pages.ok(), CL_MAP_FAILURE);
    shadow_ = *std::move(pages);
    madvise(shadow_.data(), size, MADV_HUGEPAGE);
  }
  return shadow_.data();
}

std::span<char> Memory::HostBytes() const {
  if (host == nullptr) return {};
  if (!image) return {host, size};
  const Sizes& extent = image->extent;
  return {host, image->pitches.SpanOf({extent[0] * pixel_bytes(), extent[1], extent[2]})};
}

HostPages Memory::ChooseStorage(bool in_place) {
  const uint64_t pin_for = in_place ? 0 : context->id;
  const std::span<char> application = HostBytes();
  HostPages pages = Classify(application);
  // Bytes that arrived during the adoption would be lost.
  if (pages == HostPages::kAdoptable && context->order.downloads.MayOverlap(application))
    pages = HostPages::kOther;
  if (pages == HostPages::kAdoptable) {
    Fd fd;
    const auto region = Region::Create(job, Cover({host, size}).size(), pin_for, &fd);
    auto adoption = Adoption::Create(application, fd.get(), region->pages.data());
    Require(adoption.ok(), CL_OUT_OF_HOST_MEMORY);
    adoption_ = *std::move(adoption);
    storage_ = Block(region, adoption_->twin() - region->pages.data(), size);
  } else if (((flags & CL_MEM_ALLOC_HOST_PTR) && size >= kMinOwnRegionBytes) ||
             (in_place && size > Context::kMaxPooledBufferBytes)) {
    storage_ = Block(Region::Create(job, size, pin_for), 0, size);
  } else if (in_place) {
    while (!(storage_ = context->buffers.TryAllocate(size))) context->buffers.Grow();
  }
  return pages;
}

bool Memory::PlaceOnStorage(const void* contents, absl::FunctionRef<bool()> create) {
  const HostPages pages = ChooseStorage(true);
  if (contents != nullptr && !adoption_) {
    const Unlocked unlocked;
    CopyBox(storage_.data(), {}, static_cast<const char*>(contents), {},
            {host != nullptr ? HostBytes().size() : size, 1, 1});
  }
  in_place_ = create();
  if (in_place_ && host != nullptr && pages != HostPages::kConstant) {
    mirror_ = std::make_unique<Mirror>(HostBytes(), storage_.data(),
                                       adoption_ ? adoption_->interior() : std::span<char>());
    aliased_ = context->order.device_visible.MayOverlap(HostBytes());
    context->order.device_visible.Add(HostBytes());
  }
  return in_place_;
}

bool Memory::CreateOnStorage() {
  wire::Request request;
  wire::CreateBuffer& create = Introduce(request.mutable_create_buffer());
  create.set_flags(flags);
  create.set_size(size);
  storage_.Describe(*create.mutable_region());
  if (context->cpu_only && !job.memory_limited()) {
    job.Send(request);
    return true;
  }
  // A GPU's driver may refuse to pin these pages.
  return job.TryCall(request).error() == CL_SUCCESS;
}

void Memory::CreateInDriver() {
  wire::Request request;
  wire::CreateBuffer& create = Introduce(request.mutable_create_buffer());
  create.set_flags(flags);
  create.set_size(size);
  // OpenCL lets an allocation fail at first use. Programs that probe for memory ask for much.
  if (job.memory_limited() || size > Context::kMaxPooledBufferBytes) {
    context->Call(request);
  } else {
    job.Send(request);
  }
}

void Memory::Upload(const void* bytes) {
  const Sizes extent = image ? image->extent : Sizes{size, 1, 1};
  const HostBox source = {static_cast<char*>(const_cast<void*>(bytes)),
                          image ? image->pitches : Pitches()};
  const auto upload = std::make_shared<Transfer>(CL_COMMAND_WRITE_BUFFER, Direction::kUpload, *this,
                                                 Corner(), extent, source);
  upload->MarkAsCreation();
  context->order.SetupQueue(*context)->Enqueue(upload, {}, true, nullptr);
}

std::shared_ptr<Memory> Memory::CreateBuffer(Context& context, cl_mem_flags flags, size_t size,
                                             void* host) {
  auto buffer = std::make_shared<Memory>(context, CL_MEM_OBJECT_BUFFER, flags, size);
  if (flags & CL_MEM_USE_HOST_PTR) buffer->host = static_cast<char*>(host);
  if (Memory* svm = context.FindSvm(buffer->host, size)) {
    buffer->parent = svm->Share();
    buffer->offset = buffer->host - svm->host;
    wire::Request request;
    wire::CreateBuffer& create = buffer->Introduce(request.mutable_create_buffer());
    create.set_flags(flags);
    create.set_size(size);
    create.mutable_svm()->set_id(svm->id);
    create.mutable_svm()->set_offset(buffer->offset);
    context.Call(request);
    return buffer;
  }

  if (buffer->host != nullptr ? context.uses_host_pointers : context.shares_memory) {
    if (buffer->PlaceOnStorage(host, [&] { return buffer->CreateOnStorage(); })) return buffer;
  } else if (context.job.shares_memory()) {
    buffer->ChooseStorage(false);
    if (const auto& region = buffer->storage_.region())
      context.pinned[region->pages.data()] = region;
  }
  buffer->CreateInDriver();
  if (host != nullptr) buffer->Upload(buffer->adoption_ ? buffer->TwinBase() : host);
  return buffer;
}

std::shared_ptr<Memory> Memory::CreateSubBuffer(Memory& parent, cl_mem_flags flags,
                                                cl_buffer_region range) {
  auto buffer = std::make_shared<Memory>(*parent.context, CL_MEM_OBJECT_BUFFER, flags, range.size);
  buffer->parent = parent.Share();
  buffer->offset = range.origin;
  if (parent.host != nullptr) buffer->host = parent.host + range.origin;
  wire::Request request;
  wire::CreateBuffer& create = buffer->Introduce(request.mutable_create_buffer());
  create.set_flags(flags);
  create.set_size(range.size);
  create.mutable_parent()->set_id(parent.id);
  create.mutable_parent()->set_offset(range.origin);
  parent.job.Send(request);
  return buffer;
}

std::shared_ptr<Memory> Memory::CreateImage(Context& context, cl_mem_flags flags,
                                            const ImageShape& shape, void* host) {
  const cl_image_desc& description = shape.description;
  const size_t bytes = shape.pitches.slice * shape.extent[2];
  auto image = std::make_shared<Memory>(context, description.image_type, flags, bytes);
  image->image = shape;
  if (flags & CL_MEM_USE_HOST_PTR) image->host = static_cast<char*>(host);
  if (description.buffer != nullptr) {
    image->parent = From(description.buffer).Share();
    image->host = image->parent->host;
  }
  wire::Request request;
  wire::CreateImage& create = *request.mutable_create_image();
  create.set_flags(flags);
  create.set_channel_order(shape.format.image_channel_order);
  create.set_channel_type(shape.format.image_channel_data_type);
  create.set_type(description.image_type);
  create.set_width(description.image_width);
  create.set_height(description.image_height);
  create.set_depth(description.image_depth);
  create.set_array_size(description.image_array_size);
  if (image->parent) {
    create.set_parent(image->parent->id);
    if (image->type == CL_MEM_OBJECT_IMAGE2D) create.set_row_pitch(description.image_row_pitch);
  }
  const auto create_on_storage = [&] {
    wire::Request placed = request;
    wire::CreateImage& on_storage = image->Introduce(placed.mutable_create_image());
    image->storage_.Describe(*on_storage.mutable_region());
    on_storage.set_row_pitch(description.image_row_pitch);
    on_storage.set_slice_pitch(description.image_slice_pitch);
    return context.job.TryCall(placed).error() == CL_SUCCESS;
  };
  // A GPU has its own layout for images.
  if (!image->parent && image->host != nullptr && context.shares_memory && context.cpu_only &&
      image->PlaceOnStorage(host, create_on_storage)) {
    return image;
  }
  image->Introduce(&create);
  context.Call(request);
  if (host != nullptr) image->Upload(host);
  return image;
}

std::shared_ptr<Memory> Memory::CreateSvm(Context& context, cl_svm_mem_flags flags, size_t size) {
  Job& job = context.job;
  const bool shared = context.shares_memory && context.cpu_only;
  const size_t page_bytes = RoundUp(size, kPageBytes);
  // Kept until the end, so that the worker does not offer the same address again.
  std::vector<std::shared_ptr<Memory>> attempts;
  while (attempts.size() < kSvmAttempts) {
    Memory& svm = *attempts.emplace_back(
        std::make_shared<Memory>(context, CL_MEM_OBJECT_BUFFER, flags, size));
    absl::StatusOr<Fd> fd = shared ? CreateSharedMemory("clutch-svm", page_bytes) : Fd();
    Require(fd.ok(), CL_OUT_OF_HOST_MEMORY);
    if (shared) job.SendDescriptor(fd->get());
    wire::Request request;
    wire::CreateSvm& create = svm.Introduce(request.mutable_create_svm());
    create.set_flags(flags);
    create.set_size(size);
    create.set_shared(shared);
    create.set_elsewhere(attempts.size() > 1);
    const wire::Answer answer = context.Call(request);
    Require(answer.numbers_size() == 1 && answer.numbers(0) != 0, CL_OUT_OF_RESOURCES);
    void* address = std::bit_cast<void*>(answer.numbers(0));
    auto pages = shared ? Mapping::Shared(fd->get(), page_bytes, address)
                        : Mapping::Private(page_bytes, address);
    if (!pages.ok()) continue;
    svm.shadow_ = *std::move(pages);
    svm.host = svm.shadow_.data();
    svm.is_svm = true;
    context.order.device_visible.Add(svm.HostBytes());
    svm.in_place_ = shared;
    if (shared) svm.exposure_.emplace(std::span(svm.host, size));
    return attempts.back();
  }
  Refuse(CL_OUT_OF_HOST_MEMORY);
}

Sampler* Sampler::Find(cl_sampler handle) {
  return Living<cl_sampler>().contains(handle) ? &From(handle) : nullptr;
}

Sampler::Sampler(Context& context, cl_bool normalized, cl_addressing_mode addressing,
                 cl_filter_mode filter)
    : ContextMember(context), normalized(normalized), addressing(addressing), filter(filter) {
  job.RequireAlive();
  Living<cl_sampler>().insert(handle());
  wire::Request request;
  wire::CreateSampler& create = Introduce(request.mutable_create_sampler());
  create.set_normalized(normalized != CL_FALSE);
  create.set_addressing(addressing);
  create.set_filter(filter);
  job.Send(request);
}

Sampler::~Sampler() { Living<cl_sampler>().erase(handle()); }

void DescribeTriple(const Sizes& sizes, wire::Triple& triple) {
  triple.set_x(sizes[0]);
  triple.set_y(sizes[1]);
  triple.set_z(sizes[2]);
}

void DescribeCorner(const Memory& memory, const Corner& corner, wire::Corner& described) {
  described.set_memory(memory.id);
  DescribeTriple(corner.origin, *described.mutable_origin());
  described.set_row_pitch(corner.pitches.row);
  described.set_slice_pitch(corner.pitches.slice);
}

}  // namespace clutch::client

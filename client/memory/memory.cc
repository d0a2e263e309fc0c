#include "client/memory/memory.h"

#include "client/memory/host_backing.h"
#include "client/process/parallel_copy.h"

namespace clutch::client {
namespace {

// Which new objects wait for the worker's verdict.
//
// OpenCL lets an allocation fail at first use. But programs that probe for memory ask for much, and
// one that fills shared memory from here would never hear of a refusal.
class Growth {
 public:
  explicit Growth(Session& session) : session_(session) {}

  // For an object that is counted already.
  bool NeedsVerdict(size_t size) const {
    return session_.memory_limited() || size > Heap::kMaxPooledBytes ||
           bytes > accepted_ + kMaxUnconfirmedBytes;
  }
  void NoteAccepted() { accepted_ = std::max(accepted_, bytes); }

  // Of the job's objects that have bytes of their own.
  uint64_t bytes = 0;

 private:
  static constexpr uint64_t kMaxUnconfirmedBytes = uint64_t{64} << 20;

  Session& session_;
  uint64_t accepted_ = 0;
};

void Fill(const BlockBacking& backing, const void* contents, size_t bytes) MAY_UNLOCK {
  const Unlocked unlocked;
  ParallelCopy(backing.block().data(), static_cast<const char*>(contents), bytes);
}

}  // namespace

Memory::Memory(Context& context, cl_mem_object_type type, cl_mem_flags flags, size_t size)
    : ContextMember(context), type(type), flags(flags), size(size) {
  session.RequireAlive();
}

Memory::~Memory() {
  if (counted_) session.Attached<Growth>().bytes -= size;
  // The worker lets go before the bytes can serve another buffer.
  ReleaseInWorker();
  backing.reset();
  PostDestructorCallbacks(destructor_callbacks);
}

bool Memory::NeedsVerdict() {
  Growth& growth = session.Attached<Growth>();
  if (!std::exchange(counted_, true)) growth.bytes += size;
  return growth.NeedsVerdict(size);
}

bool Memory::TryCreate(const wire::Call& call) {
  const wire::Answer answer = session.TryCall(call);
  if (answer.error() == CL_SUCCESS) session.Attached<Growth>().NoteAccepted();
  return answer.error() == CL_SUCCESS;
}

void Memory::Create(const wire::Call& call, bool waits) {
  if (!waits) return session.Send(call);
  context->Call(call);
  session.Attached<Growth>().NoteAccepted();
}

char* Memory::in_place() const {
  char* bytes = image && (parent || host != nullptr) ? nullptr : root().backing->in_place();
  return bytes != nullptr ? bytes + offset_in_root() : nullptr;
}

void Memory::PrepareMap(size_t bytes) {
  // Of several objects over one buffer, each keeps its own list of maps.
  (parent && !image ? root() : *this).backing->PrepareMap(bytes, maps.empty() && !has_relatives);
}

char* Memory::MapBase() {
  if (host != nullptr) return host;
  return parent && !image ? parent->MapBase() + offset : backing->MapBase();
}

std::span<char> Memory::HostBytes() const {
  if (host == nullptr) return {};
  if (!image) return {host, size};
  const Sizes& extent = image->extent;
  return {host, image->pitches.SpanOf({extent[0] * pixel_bytes(), extent[1], extent[2]})};
}

bool Memory::PlaceOn(std::unique_ptr<BlockBacking> shared,
                     absl::FunctionRef<bool(const Block&)> create) {
  BlockBacking& own = *shared;
  backing = std::move(shared);
  if (!create(own.block())) return false;
  own.UseInPlace();
  return true;
}

wire::CreateBuffer& Memory::DescribeBuffer(wire::Call& call) {
  wire::CreateBuffer& create = Introduce(call.mutable_create_buffer());
  create.set_flags(flags);
  create.set_size(size);
  return create;
}

std::shared_ptr<Memory> Memory::CreateBuffer(Context& context, cl_mem_flags flags, size_t size,
                                             void* host) {
  char* const used = flags & CL_MEM_USE_HOST_PTR ? static_cast<char*>(host) : nullptr;
  if (Memory* svm = Heap::Of(context).FindSvm(used, size))
    return CreateOverSvm(*svm, flags, used, size);
  Session& session = context.session;
  auto buffer = std::make_shared<Memory>(context, CL_MEM_OBJECT_BUFFER, flags, size);
  buffer->host = used;

  const HostAccess access = context.host_access;
  const bool in_place = used != nullptr ? access.uses_host_pointers : access.works_in_place;
  std::unique_ptr<BlockBacking> shared;
  if (session.has_shared_memory() && (in_place || access.pins_pages || context.cpu_only)) {
    shared = used != nullptr ? HostBacking::Create(Heap::Of(context), {used, size}, size, in_place)
                             : BlockBacking::Create(Heap::Of(context), flags, size, in_place);
  }
  if (in_place && host != used) Fill(*shared, host, size);
  const auto create_in_place = [&](const Block& block) MAY_UNLOCK {
    wire::Call call;
    block.Describe(*buffer->DescribeBuffer(call).mutable_region());
    // A GPU's driver may refuse to pin these pages.
    if (buffer->NeedsVerdict() || !context.cpu_only) return buffer->TryCreate(call);
    session.Send(call);
    return true;
  };
  if (in_place) {
    if (buffer->PlaceOn(std::move(shared), create_in_place)) return buffer;
  } else if (shared) {
    buffer->backing = std::move(shared);
  } else {
    buffer->backing = std::make_unique<DriverBacking>(context, size, used);
  }

  wire::Call call;
  buffer->DescribeBuffer(call);
  buffer->Create(call, buffer->NeedsVerdict());
  return buffer;
}

std::shared_ptr<Memory> Memory::CreateOverSvm(Memory& svm, cl_mem_flags flags, char* address,
                                              size_t size) {
  auto buffer = std::make_shared<Memory>(*svm.context, CL_MEM_OBJECT_BUFFER, flags, size);
  buffer->host = address;
  buffer->parent = svm.Share();
  buffer->offset = address - svm.host;
  wire::Call call;
  wire::Place& place = *buffer->DescribeBuffer(call).mutable_svm();
  place.set_id(svm.root().id);
  place.set_offset(buffer->offset_in_root());
  svm.context->Call(call);
  return buffer;
}

std::shared_ptr<Memory> Memory::CreateSubBuffer(Memory& parent, cl_mem_flags flags,
                                                cl_buffer_region range) {
  auto buffer = std::make_shared<Memory>(*parent.context, CL_MEM_OBJECT_BUFFER, flags, range.size);
  buffer->parent = parent.Share();
  buffer->has_relatives = parent.has_relatives = true;
  buffer->offset = range.origin;
  if (parent.host != nullptr) buffer->host = parent.host + range.origin;
  wire::Call call;
  wire::CreateBuffer& create = buffer->DescribeBuffer(call);
  create.mutable_parent()->set_id(parent.id);
  create.mutable_parent()->set_offset(range.origin);
  parent.session.Send(call);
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
    image->has_relatives = image->parent->has_relatives = true;
    image->host = image->parent->host;
  }
  wire::Call call;
  wire::CreateImage& create = *call.mutable_create_image();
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
  // As for a buffer, no answer is needed once the driver has taken an image of this kind.
  const auto kind = [&](bool in_place) {
    return std::array<uint64_t, 5>{flags, description.image_type, shape.format.image_channel_order,
                                   shape.format.image_channel_data_type, in_place};
  };
  const auto needs_answer = [&](bool in_place) {
    return image->parent || image->NeedsVerdict() || !context.tried_images.contains(kind(in_place));
  };
  const auto create_in_place = [&](const Block& block) MAY_UNLOCK {
    wire::Call placed = call;
    wire::CreateImage& in_place = image->Introduce(placed.mutable_create_image());
    block.Describe(*in_place.mutable_region());
    in_place.set_row_pitch(description.image_row_pitch);
    in_place.set_slice_pitch(description.image_slice_pitch);
    // A driver may refuse the application's pitches.
    if (!needs_answer(true) && image->host == nullptr) {
      context.session.Send(placed);
    } else if (!image->TryCreate(placed)) {
      return false;
    }
    context.tried_images.insert(kind(true));
    return true;
  };
  const bool tight = bytes == Volume(shape.extent) * shape.pixel_bytes;
  if (!image->parent && context.host_access.shares_images && (image->host != nullptr || tight)) {
    Heap& heap = Heap::Of(context);
    std::unique_ptr<BlockBacking> shared =
        image->host != nullptr ? HostBacking::Create(heap, image->HostBytes(), bytes, true)
                               : BlockBacking::Create(heap, flags, bytes, true);
    if (host != image->host) Fill(*shared, host, bytes);
    if (image->PlaceOn(std::move(shared), create_in_place)) return image;
  } else {
    image->backing = std::make_unique<DriverBacking>(context, bytes, image->host);
  }
  image->Introduce(&create);
  image->Create(call, needs_answer(false));
  if (!image->parent) context.tried_images.insert(kind(false));
  return image;
}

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

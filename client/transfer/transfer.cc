#include "client/transfer/transfer.h"

#include "client/transfer/staging.h"

namespace clutch::client {

Transfer::Transfer(cl_command_type type, Direction direction, Memory& memory, const Corner& device,
                   const Sizes& extent, const HostBox& host, bool mirrored)
    : Command(type),
      direction_(direction),
      memory_(memory.Share()),
      device_(device),
      extent_(extent),
      host_(host),
      bytes_(Volume(extent) * memory.pixel_bytes()),
      fills_host_(!uploads() && !mirrored),
      visible_(host.data, host.pitches.SpanOf(InBytes(extent))),
      moves_bytes_(bytes_ != 0) {
  if (memory.image) {
    Use(memory);
  } else {
    Use(memory, device.pitches.OffsetOf(device.origin),
        mirrored ? 0 : device.pitches.SpanOf(extent));
  }
}

Transfer::~Transfer() = default;

void Transfer::UploadFirstContents(Memory& memory, const void* host) {
  if (host == nullptr || memory.parent || memory.backing->in_place() != nullptr) return;
  const Sizes extent = memory.image ? memory.image->extent : Sizes{memory.size, 1, 1};
  const bool has_twin = !memory.image && memory.backing->adoption() != nullptr;
  const HostBox source = {
      has_twin ? memory.TwinBase() : static_cast<char*>(const_cast<void*>(host)),
      memory.image ? memory.image->pitches : Pitches()};
  const auto upload = std::make_shared<Transfer>(CL_COMMAND_WRITE_BUFFER, Direction::kUpload,
                                                 memory, Corner(), extent, source);
  upload->first_contents_ = true;
  Context& context = *memory.context;
  context.Attached<Order>().SetupQueue(context)->Enqueue(upload, {}, true, nullptr);
}

Sizes Transfer::InBytes(Sizes sizes) const {
  sizes[0] *= memory_->pixel_bytes();
  return sizes;
}

void Transfer::Begin() {
  if (uploads() && map_failed_ && *map_failed_) {
    moves_bytes_ = false;
    adoption_ = nullptr;
  }
  if (fills_host_) heap().downloads.Add(visible_);
  if (uploads() && adoption_ != nullptr) adoption_->CopyEdges(visible_, false);
  if (!moves_bytes_) {
    route_ = Route::kNothing;
  } else if (memory_->in_place() != nullptr &&
             (!small() || (unfinished_dependencies() == 0 && !timed()))) {
    route_ = Route::kInPlace;
  } else if (visible_.size() == bytes_ && heap().FindPinned(host_.data, bytes_)) {
    route_ = Route::kDirect;
  } else {
    route_ = Route::kStaged;
    staging_ = std::make_unique<Staging>(*this);
    if (!small()) scheduler().AddWatchers(1);
  }
  if (route_ == Route::kInPlace) SendMarkerIfNeeded();
}

void Transfer::Proceed() {
  if (route_ == Route::kUndecided) {
    const Order& order = queue()->context_order;
    if (!(moves_bytes_ ? order.MayCopy(*this, visible_) : order.MayUse(*this, visible_))) return;
    Begin();
  }
  switch (route_) {
    case Route::kInPlace:
      return ProceedInPlace();
    case Route::kStaged:
      return staging_->Proceed();
    case Route::kDirect: {
      Block pinned = heap().FindPinned(host_.data, bytes_);
      wire::Command request = RequestFor(pinned, {{}, extent_});
      SendRequest(request, {nullptr, std::move(pinned)});
      return AllSent();
    }
    default:
      SendMarkerIfNeeded();
      return Submitted();
  }
}

void Transfer::ProceedInPlace() {
  if (unfinished_dependencies() != 0 || has_pending_requests()) return;
  if (!copied_ && !small()) return AskForTask();
  if (!copied_) CopyInPlace();
  (uploads() ? scheduler().bytes_written_in_place : scheduler().bytes_read_in_place) += bytes_;
  SendMarkerIfNeeded();
  Submitted();
}

void Transfer::CopyInPlace() const {
  const Pitches pitches = memory_->image ? memory_->image->pitches : device_.pitches;
  char* device = memory_->in_place() + pitches.OffsetOf(InBytes(device_.origin));
  if (uploads()) {
    CopyBox(device, pitches, host_.data, host_.pitches, InBytes(extent_));
  } else {
    CopyBox(host_.data, host_.pitches, device, pitches, InBytes(extent_), spare_equal_);
  }
}

void Transfer::DoTask() {
  if (error() != 0) return;
  if (staging_) return staging_->DoTask();
  {
    const Unlocked unlocked;
    CopyInPlace();
  }
  copied_ = true;
}

wire::Command Transfer::RequestFor(const Block& block, const Chunk& chunk) const {
  wire::Command request;
  wire::Transfer& transfer = *request.mutable_transfer();
  Corner corner = device_;
  for (size_t axis = 0; axis < corner.origin.size(); ++axis)
    corner.origin[axis] += chunk.origin[axis];
  transfer.set_upload(uploads());
  DescribeCorner(*memory_, corner, *transfer.mutable_device());
  DescribeTriple(chunk.extent, *transfer.mutable_extent());
  block.Describe(*transfer.mutable_host());
  return request;
}

void Transfer::AllSent() {
  // A kernel can read shared virtual memory, so it must wait until this process has put the bytes
  // there.
  Submitted(!uploads() && heap().FindSvm(host_.data) != nullptr);
}

void Transfer::CopyChunk(const Chunk& chunk, char* packed) const {
  const Sizes extent = InBytes(chunk.extent);
  char* host = host_.data + host_.pitches.OffsetOf(InBytes(chunk.origin));
  if (uploads()) {
    CopyBox(packed, Pitches::Tight(extent), host, host_.pitches, extent);
  } else {
    CopyBox(host, host_.pitches, packed, Pitches::Tight(extent), extent, spare_equal_);
  }
}

bool Transfer::OnRequestEnded(PendingRequest pending, const wire::Progress& progress,
                              std::span<const char> payload) {
  if (uploads() || route_ != Route::kStaged) return payload.empty();
  return error() != 0 || staging_->OnDownloaded(std::move(pending), progress, payload);
}

void Transfer::Conclude() {
  if (route_ != Route::kUndecided && fills_host_) {
    if (adoption_ != nullptr && error() == 0) adoption_->CopyEdges(visible_, true);
    heap().downloads.Remove(visible_);
  }
  if (route_ == Route::kStaged && !small()) scheduler().AddWatchers(-1);
  // After a failure, nothing is known of the device's bytes.
  if (digests_ && error() != 0) std::ranges::fill(*digests_, std::nullopt);
  if (map_failed_ && !uploads()) *map_failed_ = error() != 0;
  if (first_contents_) memory_->creation_error = error();
  digests_.reset();
  staging_.reset();
  memory_.reset();
}

}  // namespace clutch::client

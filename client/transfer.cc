#include "client/transfer.h"

#include <algorithm>
#include <random>

#include "proto/protocol.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxSharedChunkBytes = size_t{4} << 20;

size_t IndexOf(const Chunk& chunk) { return chunk.origin[0] / kMaxPayloadBytes; }

}  // namespace

Transfer::Transfer(cl_command_type type, Direction direction, Memory& memory, const Corner& device,
                   const Sizes& extent, const HostBox& host)
    : Command(type),
      direction_(direction),
      memory_(memory.Share()),
      device_(device),
      extent_(extent),
      host_(host),
      bytes_(Volume(extent) * memory.pixel_bytes()),
      visible_(host.data, host.pitches.SpanOf(InBytes(extent))),
      moves_bytes_(bytes_ != 0) {
  if (memory.image) {
    Use(memory);
  } else {
    Use(memory, device.pitches.OffsetOf(device.origin), device.pitches.SpanOf(extent));
  }
}

std::shared_ptr<Transfer> Transfer::ForMap(cl_command_type type, Direction direction,
                                           Memory& memory, const Memory::Map& map,
                                           bool moves_bytes) {
  const Pitches pitches = memory.image ? memory.image->pitches : Pitches();
  const size_t offset =
      pitches.OffsetOf({map.origin[0] * memory.pixel_bytes(), map.origin[1], map.origin[2]});
  const bool mirrored = !memory.image && memory.root().mirror() != nullptr;
  const Adoption* adoption = memory.image || mirrored ? nullptr : memory.adoption();
  char* const visible = memory.MapBase() + offset;
  char* const host = adoption != nullptr ? memory.TwinBase() + offset : visible;
  auto transfer = std::make_shared<Transfer>(type, direction, memory, Corner{map.origin},
                                             map.extent, HostBox{host, pitches});
  transfer->visible_ = {visible, transfer->visible_.size()};
  transfer->moves_bytes_ = moves_bytes && !mirrored &&
                           (memory.in_place() == nullptr || memory.in_place() + offset != host);
  transfer->spare_equal_ = memory.host != nullptr && adoption == nullptr;
  transfer->digests_ = map.digests;
  transfer->map_failed_ = map.failed;
  if (moves_bytes) transfer->adoption_ = adoption;
  return transfer;
}

void Transfer::EnqueueMap(cl_command_type type, Queue& queue, Memory& memory, cl_map_flags flags,
                          const Sizes& origin, const Sizes& extent, const WaitList& waits,
                          bool blocking, cl_event* event, void** pointer) {
  const bool downloads = !(flags & CL_MAP_WRITE_INVALIDATE_REGION);
  Memory::Map map = {origin, extent, flags != CL_MAP_READ};
  if (downloads && !memory.job.shares_memory() && !memory.image &&
      extent[0] > Context::kSmallTransferBytes) {
    map.digests = std::make_shared<std::vector<std::optional<Digest>>>(
        RoundUp(extent[0], kMaxPayloadBytes) / kMaxPayloadBytes);
  }
  const auto transfer = ForMap(type, Direction::kDownload, memory, map, downloads);
  *pointer = transfer->visible_.data();
  // Another thread may release it during a blocking call.
  const std::shared_ptr<Memory> alive = memory.Share();
  queue.Enqueue(transfer, waits, blocking, event);
  memory.maps.emplace(*pointer, map);
}

void Transfer::EnqueueUnmap(cl_command_type type, Queue& queue, Memory& memory, void* pointer,
                            const WaitList& waits, cl_event* event) {
  const auto [first, last] = memory.maps.equal_range(pointer);
  Require(first != last, CL_INVALID_VALUE);
  // Of several maps at one address, any may be the one that was written through.
  Memory::Map map = first->second;
  for (auto other = first; other != last; ++other) {
    if (other->second.writes && !*other->second.failed &&
        (!map.writes || *map.failed || Volume(other->second.extent) > Volume(map.extent))) {
      map = other->second;
    }
  }
  memory.maps.erase(std::min_element(
      first, last, [](const auto& a, const auto& b) { return a.second.writes < b.second.writes; }));
  queue.Enqueue(ForMap(type, Direction::kUpload, memory, map, map.writes), waits, false, event);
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
  if (!uploads()) context().order.downloads.Add(visible_);
  if (uploads() && adoption_ != nullptr) adoption_->CopyEdges(visible_, false);
  if (!moves_bytes_) {
    route_ = Route::kNothing;
  } else if (memory_->in_place() != nullptr &&
             (!small() || (unfinished_dependencies() == 0 && !timed()))) {
    route_ = Route::kInPlace;
  } else if (visible_.size() == bytes_ && context().FindPinned(host_.data, bytes_)) {
    route_ = Route::kDirect;
  } else {
    route_ = Route::kStaged;
    if (!small()) job().AddAttention(1);
  }
  if (route_ == Route::kInPlace) SendMarkerIfNeeded();
}

void Transfer::Proceed() {
  if (route_ == Route::kUndecided) {
    const Order& order = context().order;
    if (!(moves_bytes_ ? order.MayCopy(*this, visible_) : order.MayUse(*this, visible_))) return;
    Begin();
  }
  switch (route_) {
    case Route::kInPlace:
      return ProceedInPlace();
    case Route::kStaged:
      return ProceedStaged();
    case Route::kDirect:
      return SendChunk(context().FindPinned(host_.data, bytes_), {{}, extent_});
    default:
      SendMarkerIfNeeded();
      return Submitted();
  }
}

void Transfer::ProceedInPlace() {
  if (unfinished_dependencies() != 0 || has_pieces()) return;
  if (!copied_ && !small()) return AskForChore();
  if (!copied_) CopyInPlace();
  (uploads() ? job().bytes_written_in_place : job().bytes_read_in_place) += bytes_;
  SendMarkerIfNeeded();
  Submitted();
}

void Transfer::CopyInPlace() const {
  char* device = memory_->in_place() + device_.pitches.OffsetOf(device_.origin);
  if (uploads()) {
    CopyBox(device, device_.pitches, host_.data, host_.pitches, extent_);
  } else {
    CopyBox(host_.data, host_.pitches, device, device_.pitches, extent_, spare_equal_);
  }
}

void Transfer::ProceedStaged() {
  const bool shared = job().shares_memory();
  // Several chunks even for a modest size, so that copying overlaps the device's work.
  const size_t chunk_bytes =
      shared ? std::clamp(bytes_ / 4, kMaxPayloadBytes, kMaxSharedChunkBytes) : kMaxPayloadBytes;
  if (uploads() && digests_ && changed_.empty()) return AskForChore();
  while (elements_sent_ < Volume(extent_) && error() == 0) {
    if (outgoing_) return AskForChore();
    const Chunk chunk = NextChunk(extent_, elements_sent_, chunk_bytes / memory_->pixel_bytes());
    const size_t bytes = Volume(InBytes(chunk.extent));
    if (!changed_.empty() && !changed_[IndexOf(chunk)]) {
      if (elements_sent_ + bytes == bytes_) SendMarkerIfNeeded();
      CountAsSent(chunk);
      continue;
    }
    if (!shared && uploads() && !small() && !job().HasRoomOrWake(bytes, *this)) return;
    Block block = staging().TryAllocate(bytes);
    if (!block) return staging().can_grow() ? AskForChore() : staging().WakeWhenFreed(Share());
    if (shared && uploads() && !small()) {
      outgoing_ = Piece{nullptr, std::move(block), chunk};
    } else {
      if (shared && uploads()) CopyChunk(chunk, block.data());
      SendChunk(std::move(block), chunk);
    }
  }
}

void Transfer::DoChore() {
  if (error() != 0) return;
  if (route_ == Route::kInPlace) {
    {
      const Unlocked unlocked;
      CopyInPlace();
    }
    copied_ = true;
  } else if (uploads() && digests_ && changed_.empty()) {
    CompareWithDevice();
  } else if (outgoing_) {
    {
      const Unlocked unlocked;
      CopyChunk(outgoing_->chunk, outgoing_->staging.data());
    }
    SendChunk(std::move(outgoing_->staging), outgoing_->chunk);
    outgoing_.reset();
  } else if (arrived_.empty() && staging().can_grow()) {
    staging().Grow();
  }
  while (!arrived_.empty()) {
    const Piece piece = std::move(arrived_.front());
    arrived_.erase(arrived_.begin());
    {
      const Unlocked unlocked;
      CopyChunk(piece.chunk, piece.staging.data());
    }
    // Keeps the device busy with the room that earlier chunks have freed.
    if (elements_sent_ < Volume(extent_)) ProceedStaged();
  }
}

void Transfer::CompareWithDevice() {
  std::vector<bool> changed;
  for (size_t done = 0; done < bytes_; done += kMaxPayloadBytes) {
    const Chunk chunk = NextChunk(extent_, done, kMaxPayloadBytes);
    Digest digest;
    {
      const Unlocked unlocked;
      digest = DigestOf(chunk);
    }
    changed.push_back(std::exchange(OnDevice(chunk), digest) != digest);
  }
  changed_ = std::move(changed);
}

Digest Transfer::DigestOf(const Chunk& chunk) const {
  static const uint64_t seed = [] {
    std::random_device source;
    return std::uniform_int_distribution<uint64_t>()(source);
  }();
  return Digest::Of({host_.data + chunk.origin[0], chunk.extent[0]}, seed);
}

std::optional<Digest>& Transfer::OnDevice(const Chunk& chunk) const {
  return (*digests_)[IndexOf(chunk)];
}

void Transfer::SendChunk(Block block, const Chunk& chunk) {
  wire::Request request;
  wire::Transfer& transfer = *request.mutable_transfer();
  Corner corner = device_;
  for (size_t axis = 0; axis < corner.origin.size(); ++axis)
    corner.origin[axis] += chunk.origin[axis];
  transfer.set_upload(uploads());
  DescribeCorner(*memory_, corner, *transfer.mutable_device());
  DescribeTriple(chunk.extent, *transfer.mutable_extent());
  block.Describe(*transfer.mutable_host());
  transfer.set_streamed(!job().shares_memory());
  if (!uploads() && digests_) {
    const Digest& held = OnDevice(chunk).emplace(DigestOf(chunk));
    transfer.mutable_held()->set_seed(held.seed);
    transfer.mutable_held()->set_low(held.low);
    transfer.mutable_held()->set_high(held.high);
  }
  const size_t payload_bytes = transfer.streamed() && uploads() ? Volume(InBytes(chunk.extent)) : 0;
  SendPiece(request, {nullptr, std::move(block), chunk}, payload_bytes,
            [&](char* to) { CopyChunk(chunk, to); });
  CountAsSent(chunk);
}

void Transfer::CountAsSent(const Chunk& chunk) {
  elements_sent_ += Volume(chunk.extent);
  // A kernel can read shared virtual memory, so it must wait until this process has put the bytes
  // there.
  if (elements_sent_ == Volume(extent_))
    Submitted(!uploads() && context().FindSvm(host_.data) != nullptr);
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

bool Transfer::OnPieceEnded(Piece piece, std::span<const char> payload) {
  if (uploads() || route_ != Route::kStaged) return payload.empty();
  if (error() != 0) return true;
  if (!job().shares_memory()) {
    if (digests_ && payload.empty()) return true;
    if (payload.size() != Volume(InBytes(piece.chunk.extent))) return false;
    CopyChunk(piece.chunk, const_cast<char*>(payload.data()));
    if (digests_) OnDevice(piece.chunk) = DigestOf(piece.chunk);
  } else if (small()) {
    CopyChunk(piece.chunk, piece.staging.data());
  } else {
    arrived_.push_back(std::move(piece));
    AskForChore();
  }
  return true;
}

void Transfer::Conclude() {
  if (route_ != Route::kUndecided && !uploads()) {
    if (adoption_ != nullptr && error() == 0) adoption_->CopyEdges(visible_, true);
    context().order.downloads.Remove(visible_);
  }
  if (route_ == Route::kStaged && !small()) job().AddAttention(-1);
  // After a failure, nothing is known of the device's bytes.
  if (digests_ && error() != 0) std::ranges::fill(*digests_, std::nullopt);
  if (map_failed_ && !uploads()) *map_failed_ = error() != 0;
  if (creates_) memory_->creation_error = error();
  digests_.reset();
  outgoing_.reset();
  arrived_.clear();
  memory_.reset();
}

}  // namespace clutch::client

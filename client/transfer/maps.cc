// The transfers that map and unmap.
#include "client/transfer/transfer.h"
#include "proto/protocol.h"

namespace clutch::client {

std::shared_ptr<Transfer> Transfer::ForMap(cl_command_type type, Direction direction,
                                           Memory& memory, const Memory::Map& map,
                                           bool moves_bytes) {
  const Pitches pitches = memory.image ? memory.image->pitches : Pitches();
  const size_t offset =
      pitches.OffsetOf({map.origin[0] * memory.pixel_bytes(), map.origin[1], map.origin[2]});
  Backing& backing = *memory.root().backing;
  const bool mirrored = !memory.image && backing.mirror() != nullptr;
  const Adoption* adoption = memory.image || mirrored ? nullptr : backing.adoption();
  char* const visible = memory.MapBase() + offset;
  char* const host = adoption != nullptr ? memory.TwinBase() + offset : visible;
  auto transfer = std::make_shared<Transfer>(type, direction, memory, Corner{map.origin},
                                             map.extent, HostBox{host, pitches}, mirrored);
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
  // Another thread may release it during the call.
  const std::shared_ptr<Memory> alive = memory.Share();
  memory.PrepareMap(Volume(extent) * memory.pixel_bytes());
  const bool downloads = !(flags & CL_MAP_WRITE_INVALIDATE_REGION);
  Memory::Map map = {origin, extent, flags != CL_MAP_READ};
  if (downloads && !memory.session.has_shared_memory() && !memory.image &&
      extent[0] > Heap::kSmallTransferBytes) {
    map.digests = std::make_shared<std::vector<std::optional<Digest>>>(
        RoundUp(extent[0], kMaxPayloadBytes) / kMaxPayloadBytes);
  }
  const auto transfer = ForMap(type, Direction::kDownload, memory, map, downloads);
  *pointer = transfer->visible_.data();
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

}  // namespace clutch::client

// Staging for a job's bulk bytes over a network. Each end has one, which its owner (the ICD or the
// worker) shares with its bridge. The owner posts a parcel, and the bridges copy those bytes to the
// same place in the far area, ahead of whatever the owner then writes to its ring.
//
//   | header: a count, and the latest parcels | bytes ... |
//
// The client allocates places in both areas, and reuses one only after the worker's report. So no
// more parcels are under way than there are pages, and all can be sent again after a broken
// connection.
#pragma once

#include <atomic>
#include <optional>

#include "proto/protocol.h"
#include "proto/transport/ring.h"
#include "proto/transport/shared_memory.h"

namespace clutch {

struct Parcel {
  // It goes before the ring's byte at this total.
  uint64_t position = 0;
  uint32_t offset = 0;
  uint32_t size = 0;
};

class StagingArea {
 public:
  // An area is used in such units. The first keeps its pages, so that it is ready at once.
  static constexpr size_t kUnitBytes = size_t{4} << 20;
  static constexpr size_t kMaxBytes = 16 * kUnitBytes;

  // The most that this process can create, of what is wanted. It may be zero.
  static size_t PossibleBytes(size_t wanted = kMaxBytes);
  static absl::StatusOr<Fd> CreateFile(size_t bytes);
  // Gives the owner's end of a channel an area, unless `bytes` is zero.
  static absl::StatusOr<std::optional<StagingArea>> CreateFor(ChannelHandle& owner, size_t bytes);
  static absl::StatusOr<StagingArea> Open(const Fd& file);

  size_t size() const { return pages_.size() - kHeaderBytes; }
  // Each refuses a range that is not all in the area. The second is a mapping of its own.
  absl::StatusOr<std::span<char>> Range(uint64_t offset, uint64_t bytes) const;
  absl::StatusOr<Mapping> Map(uint64_t offset, uint64_t bytes) const;
  // Frees the pages of such a mapping, unless they are the first unit's.
  static void Discard(std::span<char> mapped, uint64_t offset);

  // For the owner.
  void Post(const Parcel& parcel);
  // How many bytes the link can keep busy.
  size_t window() const { return std::clamp<size_t>(header().window, kUnitBytes, size()); }

  // For the bridge, which trusts none of this.
  uint64_t posted() const { return header().posted; }
  Parcel ParcelAt(uint64_t index) const;
  void SetWindow(size_t bytes) const { header().window = bytes; }

 private:
  struct Header {
    struct Slot {
      std::atomic<uint64_t> position;
      std::atomic<uint32_t> offset;
      std::atomic<uint32_t> size;
    };
    alignas(128) std::atomic<uint64_t> window;
    alignas(128) std::atomic<uint64_t> posted;
    Slot slots[kMaxBytes / kPageBytes];
  };
  static constexpr size_t kHeaderBytes = RoundUp(sizeof(Header), kPageBytes);

  explicit StagingArea(Mapping pages) : pages_(std::move(pages)) {}
  Header& header() const { return *reinterpret_cast<Header*>(pages_.data()); }

  Mapping pages_;
};

}  // namespace clutch

#include "proto/transport/staging_area.h"

#include <sys/mman.h>

#include "proto/base/status_macros.h"

namespace clutch {

size_t StagingArea::PossibleBytes(size_t wanted) {
  const size_t room = std::max(LargestFileBytes(), kHeaderBytes) - kHeaderBytes;
  return std::min({wanted, kMaxBytes, room}) / kUnitBytes * kUnitBytes;
}

absl::StatusOr<Fd> StagingArea::CreateFile(size_t bytes) {
  return CreateSharedFile("clutch-staging", kHeaderBytes + bytes);
}

absl::StatusOr<std::optional<StagingArea>> StagingArea::CreateFor(ChannelHandle& owner,
                                                                  size_t bytes) {
  if (bytes == 0) return std::nullopt;
  ASSIGN_OR_RETURN(owner.staging, CreateFile(bytes));
  ASSIGN_OR_RETURN(StagingArea area, Open(owner.staging));
  return area;
}

absl::StatusOr<StagingArea> StagingArea::Open(const Fd& file) {
  ASSIGN_OR_RETURN(const size_t size, SealedSize({&file, 1}));
  if (size < kHeaderBytes + kUnitBytes || size > kHeaderBytes + kMaxBytes)
    return absl::InvalidArgumentError("a staging area has an impossible size");
  ASSIGN_OR_RETURN(Mapping pages, Mapping::Shared({&file, 1}, size));
  return StagingArea(std::move(pages));
}

absl::StatusOr<std::span<char>> StagingArea::Range(uint64_t offset, uint64_t bytes) const {
  if (bytes == 0 || bytes > size() || offset > size() - bytes)
    return absl::InvalidArgumentError("a range lies outside the staging area");
  return std::span(pages_.data() + kHeaderBytes + offset, bytes);
}

absl::StatusOr<Mapping> StagingArea::Map(uint64_t offset, uint64_t bytes) const {
  ASSIGN_OR_RETURN(const std::span<char> range, Range(offset, bytes));
  // With an old size of zero, the old mapping stays.
  void* mapped = mremap(range.data(), 0, bytes, MREMAP_MAYMOVE);
  if (mapped == MAP_FAILED) return SystemError("cannot map ", bytes, " bytes of staging");
  return Mapping(mapped, bytes);
}

void StagingArea::Discard(std::span<char> mapped, uint64_t offset) {
  if (offset != 0) madvise(mapped.data(), mapped.size(), MADV_REMOVE);
}

void StagingArea::Post(const Parcel& parcel) {
  Header::Slot& slot = header().slots[posted() % std::size(header().slots)];
  slot.position = parcel.position;
  slot.offset = parcel.offset;
  slot.size = parcel.size;
  ++header().posted;
}

Parcel StagingArea::ParcelAt(uint64_t index) const {
  const Header::Slot& slot = header().slots[index % std::size(header().slots)];
  return {slot.position, slot.offset, slot.size};
}

}  // namespace clutch

#include "daemon/worker/objects/contents_file.h"

#include "proto/base/files.h"
#include "proto/transport/digest.h"

namespace clutch::worker {

absl::Status ContentsFile::Copy(uint64_t offset, std::span<char> bytes, bool to_file) {
  while (!bytes.empty()) {
    const std::span<char> unit = bytes.first(std::min(bytes.size(), kUnitBytes));
    for (std::span<char> rest = unit; !rest.empty();) {
      const uint64_t index = offset / kUnitBytes;
      const int stripe = stripes_[index % stripes_.size()].get();
      const uint64_t at = index / stripes_.size() * kUnitBytes + offset % kUnitBytes;
      const std::span<char> part = rest.first(std::min(rest.size(), kUnitBytes - at % kUnitBytes));
      RETURN_IF_ERROR(to_file ? WriteAt(stripe, part, at) : ReadAt(stripe, part, at));
      rest = rest.subspan(part.size());
      offset += part.size();
    }
    digest_ += Digest::Of(unit, offset).low;
    copied_bytes_ += unit.size();
    bytes = bytes.subspan(unit.size());
  }
  return absl::OkStatus();
}

}  // namespace clutch::worker

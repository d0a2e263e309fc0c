#include "daemon/worker/objects/contents_file.h"

#include "proto/base/files.h"
#include "proto/transport/digest.h"

namespace clutch::worker {

absl::Status ContentsFile::Copy(uint64_t offset, std::span<char> bytes, bool to_file) {
  absl::Status copied;
  if (page_.errand != errand_) copied = absl::AbortedError("it was called off");
  for (std::span<char> rest = bytes; !rest.empty() && copied.ok();) {
    const uint64_t unit = offset / kUnitBytes;
    const int stripe = stripes_[unit % stripes_.size()].get();
    const uint64_t at = unit / stripes_.size() * kUnitBytes + offset % kUnitBytes;
    const std::span<char> part = rest.first(std::min(rest.size(), kUnitBytes - at % kUnitBytes));
    copied = to_file ? WriteAt(stripe, part, at) : ReadAt(stripe, part, at);
    rest = rest.subspan(part.size());
    offset += part.size();
  }
  if (!copied.ok()) failed_ = true;
  digest_ += Digest::Of(bytes, offset).low;
  page_.copied_bytes += bytes.size();
  return copied;
}

}  // namespace clutch::worker

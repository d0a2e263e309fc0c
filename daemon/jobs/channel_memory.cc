#include "daemon/jobs/channel_memory.h"

#include "daemon/worker/abi/saved_state.h"
#include "proto/base/files.h"
#include "proto/transport/digest.h"

namespace clutch::daemon {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;

std::array<std::span<const Fd>, 3> PartsOf(const ChannelHandle& end) {
  return {end.out.memory, end.in.memory, std::span(&end.staging, end.staging ? 1 : 0)};
}

}  // namespace

absl::Status SaveMemory(const ChannelHandle& end, wire::SavedChannel& saved, const Fd& to) {
  for (uint32_t part = 0; const std::span<const Fd> files : PartsOf(end)) {
    uint64_t start = 0;
    for (const Fd& file : files) {
      const uint64_t size = SizeOfFile(file.get());
      for (uint64_t at = 0; at < size; at += kBlockBytes) {
        // Unlike a mapping, this gives the untouched pages no memory.
        std::string data(std::min(kBlockBytes, size - at), '\0');
        RETURN_IF_ERROR(ReadAt(file.get(), data, at));
        if (data.find_first_not_of('\0') == std::string::npos) continue;
        wire::SavedChannel::Block& block = *saved.add_blocks();
        block.set_part(part);
        block.set_offset(start + at);
        block.set_size(data.size());
        block.set_digest(Digest::Of(data, 0).low);
        RETURN_IF_ERROR(WriteAll(to.get(), data));
      }
      start += size;
    }
    ++part;
  }
  return absl::OkStatus();
}

absl::Status LoadMemory(const wire::SavedChannel& saved, const Fd& from, const ChannelHandle& end) {
  if (saved.blocks().empty()) return absl::OkStatus();
  std::vector<Mapping> parts;
  for (const std::span<const Fd> files : PartsOf(end)) {
    if (files.empty()) break;
    ASSIGN_OR_RETURN(const size_t size, SealedSize(files));
    ASSIGN_OR_RETURN(parts.emplace_back(), Mapping::Shared(files, size));
  }
  for (uint64_t at = 0; const wire::SavedChannel::Block& block : saved.blocks()) {
    const size_t size = block.part() < parts.size() ? parts[block.part()].size() : 0;
    if (block.offset() >= size || block.size() > size - block.offset())
      return absl::DataLossError("its saved rings do not fit this daemon's");
    const std::span data(parts[block.part()].data() + block.offset(), block.size());
    RETURN_IF_ERROR(ReadAt(from.get(), data, std::exchange(at, at + data.size())));
    if (Digest::Of(data, 0).low != block.digest()) return worker::DamagedState();
  }
  return absl::OkStatus();
}

}  // namespace clutch::daemon

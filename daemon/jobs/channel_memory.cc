#include "daemon/jobs/channel_memory.h"

#include "proto/base/files.h"

namespace clutch::daemon {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;

std::array<std::span<const Fd>, 3> PartsOf(const ChannelHandle& end) {
  return {end.out.memory, end.in.memory, std::span(&end.staging, end.staging ? 1 : 0)};
}

}  // namespace

void SaveMemory(const ChannelHandle& end, wire::SavedChannel& saved) {
  for (uint32_t part = 0; const std::span<const Fd> files : PartsOf(end)) {
    uint64_t start = 0;
    for (const Fd& file : files) {
      const uint64_t size = SizeOfFile(file.get());
      for (uint64_t at = 0; at < size; at += kBlockBytes) {
        // Unlike a mapping, this gives the untouched pages no memory.
        std::string data(std::min(kBlockBytes, size - at), '\0');
        ReadAt(file.get(), data, at).IgnoreError();
        if (data.find_first_not_of('\0') == std::string::npos) continue;
        wire::SavedChannel::Block& block = *saved.add_blocks();
        block.set_part(part);
        block.set_offset(start + at);
        block.set_data(std::move(data));
      }
      start += size;
    }
    ++part;
  }
}

absl::Status LoadMemory(const wire::SavedChannel& saved, const ChannelHandle& end) {
  if (saved.blocks().empty()) return absl::OkStatus();
  std::vector<Mapping> parts;
  for (const std::span<const Fd> files : PartsOf(end)) {
    if (files.empty()) break;
    ASSIGN_OR_RETURN(const size_t size, SealedSize(files));
    ASSIGN_OR_RETURN(parts.emplace_back(), Mapping::Shared(files, size));
  }
  for (const wire::SavedChannel::Block& block : saved.blocks()) {
    const size_t size = block.part() < parts.size() ? parts[block.part()].size() : 0;
    if (block.offset() >= size || block.data().size() > size - block.offset())
      return absl::DataLossError("its saved rings do not fit this daemon's");
    std::ranges::copy(block.data(), parts[block.part()].data() + block.offset());
  }
  return absl::OkStatus();
}

}  // namespace clutch::daemon

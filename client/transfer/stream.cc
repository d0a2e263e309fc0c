#include <sys/random.h>

#include "client/transfer/bulk_path.h"
#include "proto/protocol.h"

namespace clutch::client {
namespace {

size_t IndexOf(const Chunk& chunk) { return chunk.origin[0] / kMaxPayloadBytes; }

const uint64_t digest_seed = [] {
  uint64_t seed = 0;
  [[maybe_unused]] const ssize_t drawn = getrandom(&seed, sizeof seed, GRND_INSECURE);
  return seed;
}();

}  // namespace

void Transfer::Stream::Proceed() {
  if (needs_comparing()) return transfer_.AskForTask();
  while (has_unsent()) {
    const Chunk chunk = NextChunkOf(kMaxPayloadBytes);
    if (!changed_.empty() && !changed_[IndexOf(chunk)]) {
      if (IndexOf(chunk) + 1 == changed_.size()) transfer_.SendMarkerIfNeeded();
      CountAsSent(chunk);
      continue;
    }
    if (transfer_.uploads() && !transfer_.small() &&
        !transfer_.scheduler().HasRoomOrWake(BytesOf(chunk), transfer_.Share()))
      return;
    Block block = TakeStaging(chunk);
    if (!block) return;
    Send(std::move(block), chunk);
  }
}

void Transfer::Stream::Send(Block block, const Chunk& chunk) {
  wire::Command request = transfer_.RequestFor(block, chunk);
  request.mutable_transfer()->set_streamed(true);
  if (!transfer_.uploads() && transfer_.digests_) {
    const Digest& own = OnDevice(chunk).emplace(DigestOf(chunk));
    wire::Digest& described = *request.mutable_transfer()->mutable_client_digest();
    described.set_seed(own.seed);
    described.set_low(own.low);
    described.set_high(own.high);
  }
  transfer_.SendRequest(request, {nullptr, std::move(block), chunk},
                        transfer_.uploads() ? BytesOf(chunk) : 0,
                        [&](char* to) { transfer_.CopyChunk(chunk, to); });
  CountAsSent(chunk);
}

void Transfer::Stream::DoTask() {
  if (needs_comparing()) return CompareWithDevice();
  if (staging().can_grow()) staging().Grow();
}

bool Transfer::Stream::OnDownloaded(PendingRequest request, std::span<const char> payload) {
  if (transfer_.digests_ && payload.empty()) return true;
  if (payload.size() != BytesOf(request.chunk)) return false;
  transfer_.CopyChunk(request.chunk, const_cast<char*>(payload.data()));
  if (transfer_.digests_) OnDevice(request.chunk) = DigestOf(request.chunk);
  return true;
}

void Transfer::Stream::CompareWithDevice() {
  std::vector<bool> changed;
  for (size_t done = 0; done < transfer_.bytes_; done += kMaxPayloadBytes) {
    const Chunk chunk = NextChunk(transfer_.extent_, done, kMaxPayloadBytes);
    Digest digest;
    {
      const Unlocked unlocked;
      digest = DigestOf(chunk);
    }
    changed.push_back(std::exchange(OnDevice(chunk), digest) != digest);
  }
  changed_ = std::move(changed);
}

Digest Transfer::Stream::DigestOf(const Chunk& chunk) const {
  return Digest::Of({transfer_.host_.data + chunk.origin[0], chunk.extent[0]}, digest_seed);
}

std::optional<Digest>& Transfer::Stream::OnDevice(const Chunk& chunk) const {
  return (*transfer_.digests_)[IndexOf(chunk)];
}

}  // namespace clutch::client

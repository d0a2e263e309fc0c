#include "client/transfer/staging.h"

#include <sys/random.h>

#include "client/process/parallel_copy.h"

namespace clutch::client {
namespace {

size_t IndexOf(const Chunk& chunk) { return chunk.origin[0] / kMaxPayloadBytes; }

const uint64_t digest_seed = [] {
  uint64_t seed = 0;
  [[maybe_unused]] const ssize_t drawn = getrandom(&seed, sizeof seed, GRND_INSECURE);
  return seed;
}();

}  // namespace

void Transfer::Staging::Proceed() {
  if (needs_comparing()) return transfer_.AskForTask();
  constexpr size_t kMaxChunkBytes = size_t{4} << 20;
  // Several chunks even for a modest size.
  const size_t chunk_bytes =
      streamed_ ? kMaxPayloadBytes
                : std::clamp(transfer_.bytes_ / 4, kMaxPayloadBytes, kMaxChunkBytes);
  const bool large_upload = transfer_.uploads() && !transfer_.small();
  while (elements_sent_ < Volume(transfer_.extent_) && transfer_.error() == 0) {
    if (outgoing_) return transfer_.AskForTask();
    const Chunk chunk = NextChunk(transfer_.extent_, elements_sent_,
                                  chunk_bytes / transfer_.memory_->pixel_bytes());
    if (!changed_.empty() && !changed_[IndexOf(chunk)]) {
      if (IndexOf(chunk) + 1 == changed_.size()) transfer_.SendMarkerIfNeeded();
      CountAsSent(chunk);
      continue;
    }
    if (large_upload && streamed_ && transfer_.session().staging_area() == nullptr &&
        !transfer_.scheduler().HasRoomOrWake(BytesOf(chunk), transfer_.Share()))
      return;
    PendingRequest request = {nullptr, TakeBlock(chunk), chunk};
    if (!request.staging) return;
    char* const bytes = request.staging.data();
    if (large_upload && bytes != nullptr) {
      outgoing_ = std::move(request);
    } else {
      if (transfer_.uploads() && bytes != nullptr) transfer_.CopyChunk(chunk, bytes);
      Send(std::move(request));
    }
  }
}

Block Transfer::Staging::TakeBlock(const Chunk& chunk) {
  Block block = pool().TryAllocate(BytesOf(chunk));
  if (block) return block;
  if (pool().can_grow()) {
    transfer_.AskForTask();
    return {};
  }
  pool().WakeWhenFreed([weak = transfer_.weak_from_this()] {
    const std::shared_ptr<Command> command = weak.lock();
    const bool waits = command && command->error() == 0 && !command->handed_over();
    if (waits) command->scheduler().graph.Wake(*command);
    return waits;
  });
  return {};
}

void Transfer::Staging::Send(PendingRequest request) {
  const Chunk chunk = request.chunk;
  const Block& block = request.staging;
  wire::Command command = transfer_.RequestFor(block, chunk);
  command.mutable_transfer()->set_streamed(streamed_);
  if (!transfer_.uploads() && transfer_.digests_) {
    const Digest& own = OnDevice(chunk).emplace(DigestOf(chunk));
    wire::Digest& described = *command.mutable_transfer()->mutable_client_digest();
    described.set_seed(own.seed);
    described.set_low(own.low);
    described.set_high(own.high);
  }
  if (const std::optional<size_t> start = block.region()->staging_offset;
      start && transfer_.uploads())
    transfer_.session().SendParcel(*start + block.offset(), BytesOf(chunk));
  const bool has_payload = transfer_.uploads() && block.data() == nullptr;
  transfer_.SendRequest(command, std::move(request), has_payload ? BytesOf(chunk) : 0,
                        [&](char* to) { transfer_.CopyChunk(chunk, to); });
  CountAsSent(chunk);
}

void Transfer::Staging::CountAsSent(const Chunk& chunk) {
  elements_sent_ += Volume(chunk.extent);
  if (elements_sent_ == Volume(transfer_.extent_)) transfer_.AllSent();
}

void Transfer::Staging::DoTask() {
  if (needs_comparing()) return CompareWithDevice();
  const auto copy = [this](const PendingRequest& request) MAY_UNLOCK {
    const Unlocked unlocked;
    transfer_.CopyChunk(request.chunk, request.staging.data());
  };
  if (outgoing_) {
    copy(*outgoing_);
    Send(*std::exchange(outgoing_, std::nullopt));
  } else if (arrived_.empty() && pool().can_grow()) {
    pool().Grow();
  }
  while (!arrived_.empty()) {
    {
      const PendingRequest request = std::move(arrived_.front());
      arrived_.erase(arrived_.begin());
      copy(request);
      NoteArrived(request.chunk);
    }
    // Keeps the device busy with the room that this has freed.
    Proceed();
  }
}

bool Transfer::Staging::OnDownloaded(PendingRequest request, const wire::Progress& progress,
                                     std::span<const char> payload) {
  if (streamed_ && !progress.has_parcel()) {
    if (transfer_.digests_ && payload.empty()) return true;
    if (payload.size() != BytesOf(request.chunk)) return false;
    transfer_.CopyChunk(request.chunk, const_cast<char*>(payload.data()));
    NoteArrived(request.chunk);
  } else if (request.staging.data() == nullptr) {
    return false;
  } else if (transfer_.small()) {
    transfer_.CopyChunk(request.chunk, request.staging.data());
  } else {
    arrived_.push_back(std::move(request));
    transfer_.AskForTask();
  }
  return true;
}

void Transfer::Staging::NoteArrived(const Chunk& chunk) {
  if (transfer_.digests_) OnDevice(chunk) = DigestOf(chunk);
}

void Transfer::Staging::CompareWithDevice() {
  std::vector<Digest> digests(transfer_.digests_->size());
  {
    const Unlocked unlocked;
    InParallel(transfer_.bytes_, [&](size_t start, size_t bytes) {
      for (size_t at = RoundUp(start, kMaxPayloadBytes); at < start + bytes; at += kMaxPayloadBytes)
        digests[at / kMaxPayloadBytes] =
            DigestOf(NextChunk(transfer_.extent_, at, kMaxPayloadBytes));
    });
  }
  for (size_t i = 0; i < digests.size(); ++i)
    changed_.push_back(std::exchange((*transfer_.digests_)[i], digests[i]) != digests[i]);
}

Digest Transfer::Staging::DigestOf(const Chunk& chunk) const {
  return Digest::Of({transfer_.host_.data + chunk.origin[0], chunk.extent[0]}, digest_seed);
}

std::optional<Digest>& Transfer::Staging::OnDevice(const Chunk& chunk) const {
  return (*transfer_.digests_)[IndexOf(chunk)];
}

}  // namespace clutch::client

#include "client/transfer/bulk_path.h"
#include "proto/protocol.h"

namespace clutch::client {

void Transfer::SharedStaging::Proceed() {
  constexpr size_t kMaxChunkBytes = size_t{4} << 20;
  // Several chunks even for a modest size, so that copying overlaps the device's work.
  const size_t chunk_bytes = std::clamp(transfer_.bytes_ / 4, kMaxPayloadBytes, kMaxChunkBytes);
  while (has_unsent()) {
    if (outgoing_) return transfer_.AskForTask();
    const Chunk chunk = NextChunkOf(chunk_bytes);
    PendingRequest request = {nullptr, TakeStaging(chunk), chunk};
    if (!request.staging) return;
    if (transfer_.uploads() && !transfer_.small()) {
      outgoing_ = std::move(request);
    } else {
      if (transfer_.uploads()) transfer_.CopyChunk(chunk, request.staging.data());
      Send(std::move(request));
    }
  }
}

void Transfer::SharedStaging::Send(PendingRequest request) {
  const Chunk chunk = request.chunk;
  wire::Command command = transfer_.RequestFor(request.staging, chunk);
  transfer_.SendRequest(command, std::move(request));
  CountAsSent(chunk);
}

void Transfer::SharedStaging::DoTask() {
  const auto copy = [this](const PendingRequest& request) MAY_UNLOCK {
    const Unlocked unlocked;
    transfer_.CopyChunk(request.chunk, request.staging.data());
  };
  if (outgoing_) {
    copy(*outgoing_);
    Send(*std::exchange(outgoing_, std::nullopt));
  } else if (arrived_.empty() && staging().can_grow()) {
    staging().Grow();
  }
  while (!arrived_.empty()) {
    const PendingRequest request = std::move(arrived_.front());
    arrived_.erase(arrived_.begin());
    copy(request);
    // Keeps the device busy with the room that earlier chunks have freed.
    Proceed();
  }
}

bool Transfer::SharedStaging::OnDownloaded(PendingRequest request,
                                           std::span<const char> /*payload*/) {
  if (transfer_.small()) {
    transfer_.CopyChunk(request.chunk, request.staging.data());
  } else {
    arrived_.push_back(std::move(request));
    transfer_.AskForTask();
  }
  return true;
}

}  // namespace clutch::client

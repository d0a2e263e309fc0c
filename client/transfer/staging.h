// Takes a transfer through staging, chunk by chunk, so that copying overlaps the device's work and
// the link's.
//
// Locally the staging is shared with the worker. Over a bulk connection each end has its own, and a
// chunk goes from one to the other as a parcel. Otherwise only the worker has any, and chunks go
// through the rings. Without shared memory, a map moves only the chunks that differ between the two
// ends.
#pragma once

#include "client/transfer/transfer.h"

namespace clutch::client {

class Transfer::Staging {
 public:
  explicit Staging(Transfer& transfer)
      : transfer_(transfer), streamed_(!transfer.session().has_shared_memory()) {}

  // As a command's own.
  void Proceed();
  void DoTask() MAY_UNLOCK;
  // False if what has come is not the chunk's.
  bool OnDownloaded(PendingRequest request, const wire::Progress& progress,
                    std::span<const char> payload);

 private:
  size_t BytesOf(const Chunk& chunk) const { return Volume(transfer_.InBytes(chunk.extent)); }
  Pool& pool() const { return transfer_.heap().StagingFor(transfer_.bytes_); }
  // If there is none now, the transfer gets a task to grow the pool, or is woken later.
  Block TakeBlock(const Chunk& chunk);
  void Send(PendingRequest request);
  void CountAsSent(const Chunk& chunk);
  void NoteArrived(const Chunk& chunk);

  bool needs_comparing() const {
    return transfer_.uploads() && transfer_.digests_ && changed_.empty();
  }
  void CompareWithDevice() MAY_UNLOCK;
  Digest DigestOf(const Chunk& chunk) const;
  std::optional<Digest>& OnDevice(const Chunk& chunk) const;

  Transfer& transfer_;
  const bool streamed_;
  size_t elements_sent_ = 0;
  // The next chunk to fill and send, and chunks that have arrived.
  std::optional<PendingRequest> outgoing_;
  std::vector<PendingRequest> arrived_;
  // For an unmap, by chunk.
  std::vector<bool> changed_;
};

}  // namespace clutch::client

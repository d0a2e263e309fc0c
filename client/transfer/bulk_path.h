// How a staged transfer's bytes get between this process and the worker's staging.
#pragma once

#include "client/transfer/transfer.h"

namespace clutch::client {

class Transfer::BulkPath {
 public:
  explicit BulkPath(Transfer& transfer) : transfer_(transfer) {}
  virtual ~BulkPath() = default;

  // As a command's own.
  virtual void Proceed() = 0;
  virtual void DoTask() MAY_UNLOCK = 0;
  // False if the payload is not the chunk's.
  virtual bool OnDownloaded(PendingRequest request, std::span<const char> payload) = 0;

 protected:
  bool has_unsent() const {
    return elements_sent_ < Volume(transfer_.extent_) && transfer_.error() == 0;
  }
  Chunk NextChunkOf(size_t max_bytes) const;
  size_t BytesOf(const Chunk& chunk) const { return Volume(transfer_.InBytes(chunk.extent)); }
  void CountAsSent(const Chunk& chunk);
  Pool& staging() const;
  // If there is none now, the transfer gets a task to grow the pool, or is woken later.
  Block TakeStaging(const Chunk& chunk);

  Transfer& transfer_;

 private:
  size_t elements_sent_ = 0;
};

// The staging is shared memory. Large copies to and from it overlap the device's work.
class Transfer::SharedStaging final : public BulkPath {
 public:
  using BulkPath::BulkPath;

 private:
  void Proceed() override;
  void DoTask() MAY_UNLOCK override;
  bool OnDownloaded(PendingRequest request, std::span<const char> payload) override;
  void Send(PendingRequest request);

  // The next chunk to fill and send, and chunks that have arrived.
  std::optional<PendingRequest> outgoing_;
  std::vector<PendingRequest> arrived_;
};

// The bytes go through the rings. A map moves only the chunks that differ between the two ends.
class Transfer::Stream final : public BulkPath {
 public:
  using BulkPath::BulkPath;

 private:
  void Proceed() override;
  void DoTask() MAY_UNLOCK override;
  bool OnDownloaded(PendingRequest request, std::span<const char> payload) override;
  void Send(Block block, const Chunk& chunk);
  bool needs_comparing() const {
    return transfer_.uploads() && transfer_.digests_ && changed_.empty();
  }
  void CompareWithDevice() MAY_UNLOCK;
  Digest DigestOf(const Chunk& chunk) const;
  std::optional<Digest>& OnDevice(const Chunk& chunk) const;

  // For an unmap, by chunk.
  std::vector<bool> changed_;
};

}  // namespace clutch::client

#include "client/transfer/bulk_path.h"

namespace clutch::client {

Chunk Transfer::BulkPath::NextChunkOf(size_t max_bytes) const {
  return NextChunk(transfer_.extent_, elements_sent_, max_bytes / transfer_.memory_->pixel_bytes());
}

void Transfer::BulkPath::CountAsSent(const Chunk& chunk) {
  elements_sent_ += Volume(chunk.extent);
  if (elements_sent_ == Volume(transfer_.extent_)) transfer_.AllSent();
}

Pool& Transfer::BulkPath::staging() const {
  return transfer_.small() ? transfer_.heap().small_staging : transfer_.heap().bulk_staging;
}

Block Transfer::BulkPath::TakeStaging(const Chunk& chunk) {
  Block block = staging().TryAllocate(BytesOf(chunk));
  if (block) return block;
  if (staging().can_grow()) {
    transfer_.AskForTask();
    return {};
  }
  staging().WakeWhenFreed([weak = transfer_.weak_from_this()] {
    const std::shared_ptr<Command> command = weak.lock();
    const bool waits = command && command->error() == 0 && !command->handed_over();
    if (waits) command->scheduler().graph.Wake(*command);
    return waits;
  });
  return {};
}

}  // namespace clutch::client

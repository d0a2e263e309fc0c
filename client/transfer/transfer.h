// Moves a box between a memory object and the application's memory: reads, writes, maps, unmaps.
//
// It takes the cheapest route that the memory allows:
//   nothing   a map of the device's own bytes, or one with nothing to move;
//   in place  one copy here, where this process has the device's bytes;
//   direct    DMA from or to the application's pointer, where that lies in a pinned region;
//   staged    chunk by chunk through a bounded pool (staging.h).
#pragma once

#include "client/schedule/command.h"

namespace clutch::client {

enum class Direction { kUpload, kDownload };

struct HostBox {
  char* data = nullptr;
  Pitches pitches;
};

class Transfer : public Command {
 public:
  // `mirrored` is for a map or unmap of memory that other commands keep current.
  Transfer(cl_command_type type, Direction direction, Memory& memory, const Corner& device,
           const Sizes& extent, const HostBox& host, bool mirrored = false);
  ~Transfer() override;

  // Gives a new object the contents that it was created with, unless it has them in place.
  static void UploadFirstContents(Memory& memory, const void* host) MAY_UNLOCK;
  // Between the object and the place where it is mapped.
  static std::shared_ptr<Transfer> ForMap(cl_command_type type, Direction direction, Memory& memory,
                                          const Memory::Map& map, bool moves_bytes);
  // Each also keeps the memory's list of maps. `pointer` receives the address.
  static void EnqueueMap(cl_command_type type, Queue& queue, Memory& memory, cl_map_flags flags,
                         const Sizes& origin, const Sizes& extent, const WaitList& waits,
                         bool blocking, cl_event* event, void** pointer) MAY_UNLOCK;
  static void EnqueueUnmap(cl_command_type type, Queue& queue, Memory& memory, void* pointer,
                           const WaitList& waits, cl_event* event) MAY_UNLOCK;

  bool is_hidden_write() const override {
    return uploads() && route_ == Route::kStaged && handed_over() &&
           memory_->root().backing->in_place() == nullptr;
  }
  bool brings_first_contents() const override { return first_contents_; }

 private:
  class Staging;

  enum class Route { kUndecided, kNothing, kInPlace, kDirect, kStaged };

  void Proceed() override;
  void DoTask() MAY_UNLOCK override;
  bool OnRequestEnded(PendingRequest pending, const wire::Progress& progress,
                      std::span<const char> payload) override;
  void Conclude() override;
  std::string Name() const override { return uploads() ? "a write" : "a read"; }

  bool uploads() const { return direction_ == Direction::kUpload; }
  bool small() const { return bytes_ <= Heap::kSmallTransferBytes; }
  Heap& heap() const { return queue()->heap; }
  Sizes InBytes(Sizes sizes) const;
  void Begin();
  void ProceedInPlace();
  void CopyInPlace() const;
  // All but the payload's part of the request.
  wire::Command RequestFor(const Block& block, const Chunk& chunk) const;
  void AllSent();
  void CopyChunk(const Chunk& chunk, char* packed) const;

  const Direction direction_;
  std::shared_ptr<Memory> memory_;
  const Corner device_;
  const Sizes extent_;
  const HostBox host_;
  const size_t bytes_;
  // It writes to the application's memory.
  const bool fills_host_;
  // What the application sees of the box. It differs from `host_` for a map of adopted pages.
  std::span<char> visible_;
  const Adoption* adoption_ = nullptr;
  bool spare_equal_ = false;
  std::shared_ptr<bool> map_failed_;
  // A streamed map moves only the chunks that differ between the two ends.
  decltype(Memory::Map::digests) digests_;

  Route route_ = Route::kUndecided;
  bool moves_bytes_ = true;
  // If it fails, so does whatever uses the object.
  bool first_contents_ = false;
  bool copied_ = false;
  std::unique_ptr<Staging> staging_;
};

}  // namespace clutch::client

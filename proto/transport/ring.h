// A byte queue in shared memory, with one writer and one reader that need not trust each other.
//
//   | header page | data ... | data again ... |
//
// The data is mapped twice in a row, so every span is contiguous. The header holds two totals that
// only grow. Each side keeps its own total privately and checks the other's before use.
//
// A new side goes on from the total that its predecessor left there.
//
// A side with nothing to do sets its `sleeping` flag, checks once more and polls its end of a
// socket. The other side sends a byte only when it finds that flag set, so a busy ring makes no
// system call. The socket also carries descriptors, and tells each side that the other has gone.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "proto/transport/shared_memory.h"

namespace clutch {

struct RingHeader {
  struct Side {
    alignas(128) std::atomic<uint64_t> total;
    alignas(128) std::atomic<uint32_t> sleeping;
  };
  Side writer;
  Side reader;
};

// What one side needs to use a ring.
struct RingHandle {
  std::vector<Fd> memory;
  Fd socket;
};

// `capacity` is a power of two, of at least a page.
absl::StatusOr<std::pair<RingHandle, RingHandle>> CreateRing(size_t capacity);

class RingEnd {
 public:
  size_t capacity() const { return capacity_; }
  uint64_t total() const { return total_; }
  int socket() const { return socket_.get(); }
  // Keeps the pages mapped for as long as spans of them are lent out.
  std::shared_ptr<const Mapping> pages() const { return pages_; }

  // To sleep: announce it, check the ring again, poll socket(), then cancel and drain.
  void AnnounceSleep() { own_->sleeping.store(1); }
  void CancelSleep() { own_->sleeping.store(0, std::memory_order_relaxed); }
  // Empties the socket. Fails once the other side has gone.
  absl::Status Drain();

  // Descriptors travel under a key, and are taken all together, in the order of their sending.
  absl::Status SendDescriptor(uint64_t key, int fd);
  absl::StatusOr<std::vector<Fd>> TakeDescriptors(uint64_t key);

  // Those that have come, and have not been taken.
  KeyedFds& descriptors() { return descriptors_; }

  // Makes both sides see the other as gone.
  void Shutdown() const;
  // Lets go of the socket without disturbing another process's use of it, and takes it back.
  Fd Abandon() { return std::move(socket_); }
  void Reclaim(Fd socket) { socket_ = std::move(socket); }

 protected:
  absl::Status Map(RingHandle handle, bool writer);
  void Advance(size_t bytes);
  uint64_t peer_total() const { return peer_->total.load(); }
  char* At(uint64_t position) const { return data_ + (position & (capacity_ - 1)); }

 private:
  std::shared_ptr<const Mapping> pages_;
  Fd socket_;
  KeyedFds descriptors_;
  RingHeader::Side* own_ = nullptr;
  RingHeader::Side* peer_ = nullptr;
  char* data_ = nullptr;
  size_t capacity_ = 0;
  uint64_t total_ = 0;
};

class RingWriter : public RingEnd {
 public:
  static absl::StatusOr<RingWriter> Open(RingHandle handle);

  // Room for `bytes`, or null. An impossible total from the reader counts as a full ring.
  char* Reserve(size_t bytes);
  void Commit(size_t bytes) { Advance(bytes); }
  // The reader's total, which any thread may watch for a change.
  uint64_t consumed() const { return peer_total(); }

 private:
  uint64_t last_consumed_ = 0;
};

class RingReader : public RingEnd {
 public:
  static absl::StatusOr<RingReader> Open(RingHandle handle);

  // All that is unread. The writer can still change these bytes: copy before parsing.
  absl::StatusOr<std::span<const char>> Peek() const;
  void Consume(size_t bytes) { Advance(bytes); }
  // The writer's total, which any thread may watch for a change.
  uint64_t written() const { return peer_total(); }
};

// One end of a two-way connection.
struct ChannelHandle {
  RingHandle out;
  RingHandle in;
  // Of a staging area, if there is one.
  Fd staging;

  std::vector<int> Descriptors() const;
  static absl::StatusOr<ChannelHandle> FromDescriptors(std::vector<Fd> fds);
};

absl::StatusOr<std::pair<ChannelHandle, ChannelHandle>> CreateChannel(size_t capacity);

}  // namespace clutch

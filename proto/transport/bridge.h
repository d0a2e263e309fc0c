// Carries a channel's bytes over a gRPC stream. clutch-link and the daemon each run one, so neither
// the ICD nor the worker knows any carrier but rings.
//
// Bytes stay in the outgoing ring until the far ring's owner has consumed them. That bounds memory,
// and lets a new stream continue exactly where a broken one stopped. Both rings are of one size, so
// what arrives always has room: a bridge keeps reading its stream while its owner is stopped.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>

#include "proto/base/mutex.h"
#include "proto/transport/ring.h"

namespace clutch {

class Bridge {
 public:
  struct Stream {
    std::function<bool(grpc::ByteBuffer*)> read;
    std::function<bool(const grpc::ByteBuffer&)> write;
    // Must end both `read` and `write`.
    std::function<void()> cancel;
  };

  static absl::StatusOr<std::unique_ptr<Bridge>> Create(ChannelHandle handle);

  // Runs until the stream ends or the far side says goodbye. An error means that one side broke the
  // protocol; otherwise another stream can take over.
  absl::Status Run(const Stream& stream);
  // Tells the rings' owner that nothing more will come.
  void Close() const;

  bool owner_gone() const { return owner_gone_; }
  bool far_owner_gone() const { return far_owner_gone_; }
  // How many streams got as far as the opening exchange.
  uint64_t streams_opened() const { return streams_opened_; }

 private:
  Bridge(RingWriter to_owner, RingReader from_owner)
      : to_owner_(std::move(to_owner)), from_owner_(std::move(from_owner)) {}

  absl::Status ReceiveAll(const Stream& stream);
  absl::Status SendAll(const Stream& stream);
  absl::Status Acknowledge(uint64_t total);
  bool WriteSegment(const Stream& stream, uint64_t received, std::span<const char> data);
  // Whether this total is so far past the announced one that it is worth a segment of its own.
  bool IsNews(uint64_t total) const { return total - announced_ >= to_owner_.capacity() / 4; }
  uint64_t Consumed() const;
  // False once the owner has gone.
  bool Sleep(uint64_t sent);

  RingWriter to_owner_;
  std::atomic<uint64_t> received_ = 0;
  std::atomic<uint64_t> announced_ = 0;

  Mutex mutex_;
  // Peek() and Consume() need the lock.
  RingReader from_owner_;
  uint64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;

  Waker wake_sender_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> owner_gone_ = false;
  std::atomic<bool> far_owner_gone_ = false;
  std::atomic<uint64_t> streams_opened_ = 0;
};

}  // namespace clutch

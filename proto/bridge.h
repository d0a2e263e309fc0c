// Carries a channel's bytes over a gRPC stream. The client and the daemon's gateway each run one,
// so neither the ICD nor the worker knows any carrier but rings.
//
// Bytes stay in the outgoing ring until the far bridge has acknowledged them. That bounds memory,
// and lets a new stream continue exactly where a broken one stopped.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <mutex>

#include "proto/ring.h"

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
  // Makes Run() return even while it waits for room in a ring.
  void Interrupt();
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
  bool OwesAcknowledgement() const;

  RingWriter to_owner_;
  std::atomic<uint64_t> received_ = 0;
  std::atomic<uint64_t> announced_ = 0;

  std::mutex mutex_;  // Guards the next two.
  RingReader from_owner_;
  uint64_t sent_ = 0;

  Waker wake_sender_;
  Waker wake_receiver_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> owner_gone_ = false;
  std::atomic<bool> far_owner_gone_ = false;
  std::atomic<uint64_t> streams_opened_ = 0;
};

}  // namespace clutch

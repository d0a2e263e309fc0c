// Messages over a pair of rings. No call blocks but Sleep().
//
// A frame is a FrameHeader, a protobuf message and an optional payload of raw bytes. Payloads are
// written and read in place. A large message is cut into several frames.
#pragma once

#include <google/protobuf/message_lite.h>

#include <deque>
#include <optional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "proto/transport/ring.h"
#include "proto/transport/staging_area.h"

namespace clutch {

struct FrameHeader {
  uint32_t message_bytes;
  uint32_t payload_bytes : 31;
  uint32_t continued : 1;
};

class Channel {
 public:
  using PayloadWriter = absl::FunctionRef<void(char*)>;

  // Where the peer stood when the caller last looked.
  struct Snapshot {
    uint64_t written;
    // Set while the caller waits for room.
    std::optional<uint64_t> consumed;
  };

  static absl::StatusOr<Channel> Open(ChannelHandle handle);
  // From a handle's descriptors, which a staging area's may follow.
  static absl::StatusOr<Channel> Open(std::vector<Fd> fds);

  // What does not fit in the ring waits in a backlog, for Flush().
  void Send(
      const google::protobuf::MessageLite& message, size_t payload_bytes = 0,
      PayloadWriter write_payload = [](char*) {});
  // Has these bytes of the staging area reach the peer's before the next message does.
  void SendParcel(size_t offset, size_t size);
  void Flush();
  size_t backlog_bytes() const { return backlog_bytes_; }
  // Whether a small message with this payload would go straight into the ring.
  bool HasRoom(size_t payload_bytes);

  // Parses the next message, if all of it is there. Its payload is valid until the next call.
  absl::StatusOr<bool> Receive(google::protobuf::MessageLite& message);
  std::span<const char> payload() const { return payload_; }
  bool more_received() const { return !unread_.empty(); }

  // These may run on one thread while another sends and receives. Take the snapshot before
  // the last look at the channel.
  Snapshot Observe() const { return {in_.written(), out_.consumed()}; }
  bool ChangedSince(const Snapshot& snapshot) const;
  // A descriptor that also ends a sleep.
  struct Watch {
    int fd;
    bool readable = false;
  };
  // Sleeps until the channel changes, one of `others` is readable, or `timeout` passes (unless it
  // is negative). Fails once the peer has gone.
  absl::Status Sleep(const Snapshot& since, std::initializer_list<Watch*> others,
                     std::chrono::microseconds timeout);

  // Between these two, the rings are left alone, so that another process may take over this end.
  // All that is sent meanwhile finds room in the backlog.
  void Suspend();
  void Resume();
  // What that process needs besides: the backlog's frames, and what has come of a message in
  // several.
  const std::deque<std::string>& backlog() const { return backlog_; }
  void AddToBacklog(std::string frame);
  std::string& partial_message() { return message_; }

  RingWriter& out() { return out_; }
  RingReader& in() { return in_; }
  // Null unless a bulk connection carries the channel.
  const StagingArea* area() const { return area_ ? &*area_ : nullptr; }

 private:
  Channel(RingWriter out, RingReader in) : out_(std::move(out)), in_(std::move(in)) {}

  // The returned bytes are filled in, and then EndFrame() is called.
  char* BeginFrame(FrameHeader header);
  void EndFrame();
  absl::Status Refill();

  std::optional<StagingArea> area_;
  RingWriter out_;
  std::deque<std::string> backlog_;
  size_t backlog_bytes_ = 0;
  size_t reserved_bytes_ = 0;

  RingReader in_;
  std::span<const char> unread_;
  size_t taken_bytes_ = 0;
  std::string message_;
  std::span<const char> payload_;
  bool suspended_ = false;
  std::pair<Fd, Fd> suspended_sockets_;
};

}  // namespace clutch

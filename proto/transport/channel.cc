#include "proto/transport/channel.h"

#include <poll.h>

#include "absl/container/inlined_vector.h"
#include "proto/protocol.h"

namespace clutch {
namespace {

constexpr size_t kMaxFragmentBytes = size_t{64} << 10;
constexpr size_t kSmallMessageBytes = 512;

size_t FrameBytes(FrameHeader header) {
  return sizeof header + header.message_bytes + header.payload_bytes;
}

}  // namespace

absl::StatusOr<Channel> Channel::Open(ChannelHandle handle) {
  ASSIGN_OR_RETURN(RingWriter out, RingWriter::Open(std::move(handle.out)));
  ASSIGN_OR_RETURN(RingReader in, RingReader::Open(std::move(handle.in)));
  return Channel(std::move(out), std::move(in));
}

absl::StatusOr<Channel> Channel::Open(std::vector<Fd> fds) {
  ASSIGN_OR_RETURN(ChannelHandle handle, ChannelHandle::FromDescriptors(std::move(fds)));
  std::optional<StagingArea> area;
  if (handle.staging) {
    ASSIGN_OR_RETURN(area, StagingArea::Open(handle.staging));
  }
  ASSIGN_OR_RETURN(Channel channel, Open(std::move(handle)));
  channel.area_ = std::move(area);
  return channel;
}

void Channel::SendParcel(size_t offset, size_t size) {
  area_->Post({out_.total(), static_cast<uint32_t>(offset), static_cast<uint32_t>(size)});
}

char* Channel::BeginFrame(FrameHeader header) {
  const size_t bytes = FrameBytes(header);
  char* frame = backlog_.empty() && !suspended_ ? out_.Reserve(bytes) : nullptr;
  if (frame != nullptr) {
    reserved_bytes_ = bytes;
  } else {
    frame = backlog_.emplace_back(bytes, '\0').data();
    backlog_bytes_ += bytes;
  }
  std::memcpy(frame, &header, sizeof header);
  return frame + sizeof header;
}

void Channel::EndFrame() {
  if (reserved_bytes_ != 0) out_.Commit(std::exchange(reserved_bytes_, 0));
}

void Channel::Send(const google::protobuf::MessageLite& message, size_t payload_bytes,
                   PayloadWriter write_payload) {
  Flush();
  FrameHeader last = {static_cast<uint32_t>(message.ByteSizeLong()),
                      static_cast<uint32_t>(payload_bytes), false};
  if (last.message_bytes > kMaxFragmentBytes) {
    const std::string bytes = message.SerializeAsString();
    for (size_t at = 0; at < bytes.size(); at += kMaxFragmentBytes) {
      const auto size = static_cast<uint32_t>(std::min(kMaxFragmentBytes, bytes.size() - at));
      bytes.copy(BeginFrame({size, 0, true}), size, at);
      EndFrame();
    }
    last.message_bytes = 0;
  }
  char* body = BeginFrame(last);
  if (last.message_bytes != 0) {
    message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(body));
  }
  if (payload_bytes != 0) write_payload(body + last.message_bytes);
  EndFrame();
}

void Channel::Flush() {
  for (; !backlog_.empty() && !suspended_; backlog_.pop_front()) {
    const std::string& frame = backlog_.front();
    char* room = out_.Reserve(frame.size());
    if (room == nullptr) return;
    out_.Commit(frame.copy(room, frame.size()));
    backlog_bytes_ -= frame.size();
  }
}

bool Channel::HasRoom(size_t payload_bytes) {
  Flush();
  return suspended_ ||
         (backlog_.empty() && out_.Reserve(kSmallMessageBytes + payload_bytes) != nullptr);
}

absl::Status Channel::Refill() {
  if (taken_bytes_ != 0) in_.Consume(std::exchange(taken_bytes_, 0));
  ASSIGN_OR_RETURN(unread_, in_.Peek());
  return absl::OkStatus();
}

absl::StatusOr<bool> Channel::Receive(google::protobuf::MessageLite& message) {
  // Space goes back in batches, to keep the shared index out of each small message's cost.
  bool refilled = false;
  if (taken_bytes_ >= kMaxFragmentBytes) unread_ = {};
  while (true) {
    FrameHeader header = {};
    if (unread_.size() >= sizeof header) std::memcpy(&header, unread_.data(), sizeof header);
    if (header.message_bytes > kMaxFragmentBytes || header.payload_bytes > kMaxPayloadBytes) {
      return absl::DataLossError("a frame is larger than the protocol allows");
    }
    const size_t bytes = FrameBytes(header);
    if (unread_.size() < bytes) {
      if (refilled) return false;
      RETURN_IF_ERROR(Refill());
      refilled = true;
      continue;
    }
    if (message_.size() + header.message_bytes > kMaxMessageBytes) {
      return absl::ResourceExhaustedError("a message is larger than 1 GiB");
    }
    message_.append(unread_.data() + sizeof header, header.message_bytes);
    payload_ = unread_.subspan(sizeof header + header.message_bytes, header.payload_bytes);
    unread_ = unread_.subspan(bytes);
    taken_bytes_ += bytes;
    refilled = false;
    if (header.continued) continue;

    const bool parsed = message.ParseFromString(message_);
    message_.clear();
    if (message_.capacity() > 2 * kMaxFragmentBytes) message_.shrink_to_fit();
    if (!parsed) return absl::DataLossError("a message is malformed");
    return true;
  }
}

void Channel::Suspend() {
  in_.Consume(std::exchange(taken_bytes_, 0));
  unread_ = {};
  suspended_ = true;
  suspended_sockets_ = {out_.Abandon(), in_.Abandon()};
}

void Channel::AddToBacklog(std::string frame) {
  backlog_bytes_ += backlog_.emplace_back(std::move(frame)).size();
}

void Channel::Resume() {
  suspended_ = false;
  out_.Reclaim(std::move(suspended_sockets_.first));
  in_.Reclaim(std::move(suspended_sockets_.second));
}

bool Channel::ChangedSince(const Snapshot& snapshot) const {
  return in_.written() != snapshot.written ||
         (snapshot.consumed && out_.consumed() != *snapshot.consumed);
}

absl::Status Channel::Sleep(const Snapshot& since, std::initializer_list<Watch*> others,
                            std::chrono::microseconds timeout) {
  absl::InlinedVector<pollfd, 6> watched = {{in_.socket(), POLLIN}, {out_.socket(), POLLIN}};
  for (const Watch* other : others) watched.push_back({other->fd, POLLIN});
  const timespec limit = {timeout.count() / 1'000'000, timeout.count() % 1'000'000 * 1000};

  in_.AnnounceSleep();
  if (since.consumed) out_.AnnounceSleep();
  if (!ChangedSince(since)) {
    ppoll(watched.data(), watched.size(), timeout.count() < 0 ? nullptr : &limit, nullptr);
  }
  in_.CancelSleep();
  out_.CancelSleep();
  if (watched[0].revents != 0) RETURN_IF_ERROR(in_.Drain());
  if (watched[1].revents != 0) RETURN_IF_ERROR(out_.Drain());
  const pollfd* result = watched.data() + 2;
  for (Watch* other : others) other->readable = result++->revents != 0;
  return absl::OkStatus();
}

}  // namespace clutch

#include "proto/transport/bridge.h"

#include <poll.h>

#include <thread>

#include "proto/base/spinner.h"

namespace clutch {
namespace {

constexpr size_t kMaxSegmentBytes = size_t{512} << 10;
constexpr uint64_t kGoodbye = UINT64_MAX;

// The protobuf encoding of a Segment, up to its data.
struct [[gnu::packed]] SegmentHeader {
  uint8_t received_tag = 0x09;
  uint64_t received = 0;
  uint8_t data_tag = 0x12;
  uint8_t data_length[5] = {};

  static SegmentHeader For(uint64_t received, size_t length) {
    SegmentHeader header = {.received = received};
    for (int i = 0; i < 5; ++i) {
      header.data_length[i] = ((length >> (7 * i)) & 0x7f) | (i < 4 ? 0x80 : 0);
    }
    return header;
  }
};

struct ParsedSegment {
  uint64_t received = 0;
  std::vector<grpc::Slice> slices;
  std::vector<std::span<const char>> data;
};

absl::Status ParseSegment(const grpc::ByteBuffer& buffer, ParsedSegment& segment) {
  SegmentHeader header;
  size_t filled = 0;
  segment.data.clear();
  if (!buffer.Dump(&segment.slices).ok()) segment.slices.clear();
  for (const grpc::Slice& slice : segment.slices) {
    const size_t taken = std::min(slice.size(), sizeof header - filled);
    std::memcpy(reinterpret_cast<char*>(&header) + filled, slice.begin(), taken);
    filled += taken;
    if (taken == slice.size()) continue;
    segment.data.emplace_back(reinterpret_cast<const char*>(slice.begin()) + taken,
                              slice.size() - taken);
  }
  const auto expected = SegmentHeader::For(header.received, buffer.Length() - filled);
  if (filled != sizeof header || std::memcmp(&header, &expected, sizeof header) != 0) {
    return absl::DataLossError("a stream segment is malformed");
  }
  segment.received = header.received;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Bridge>> Bridge::Create(ChannelHandle handle) {
  ASSIGN_OR_RETURN(RingWriter out, RingWriter::Open(std::move(handle.out)));
  ASSIGN_OR_RETURN(RingReader in, RingReader::Open(std::move(handle.in)));
  std::unique_ptr<Bridge> bridge(new Bridge(std::move(out), std::move(in)));
  if (!bridge->wake_sender_) return SystemError("eventfd");
  return bridge;
}

absl::Status Bridge::Run(const Stream& stream) {
  stopping_ = false;
  grpc::ByteBuffer buffer;
  if (!WriteSegment(stream, received_, {}) || !stream.read(&buffer)) return absl::OkStatus();
  ParsedSegment opening;
  RETURN_IF_ERROR(ParseSegment(buffer, opening));
  {
    const MutexLock lock(mutex_);
    if (opening.received < from_owner_.total() || opening.received > sent_)
      return absl::DataLossError("the stream resumes at bytes that are not there");
    sent_ = opening.received;
  }
  // The last stream may have lost an acknowledgement.
  if (received_ != 0 && !WriteSegment(stream, announced_ = Consumed(), {})) return absl::OkStatus();
  ++streams_opened_;

  absl::Status sent;
  std::thread sender([&] {
    sent = SendAll(stream);
    if (!sent.ok()) stream.cancel();
  });
  absl::Status status = ReceiveAll(stream);
  stopping_ = true;
  wake_sender_.Wake();
  if (!status.ok()) stream.cancel();
  sender.join();
  status.Update(sent);
  return status;
}

void Bridge::Close() const {
  to_owner_.Shutdown();
  from_owner_.Shutdown();
}

absl::Status Bridge::Acknowledge(uint64_t total) {
  const MutexLock lock(mutex_);
  if (total < from_owner_.total() || total > sent_) {
    return absl::DataLossError("the stream acknowledges bytes that were not sent");
  }
  if (total != from_owner_.total()) from_owner_.Consume(total - from_owner_.total());
  return absl::OkStatus();
}

uint64_t Bridge::Consumed() const {
  // The owner is not trusted.
  return std::clamp<uint64_t>(to_owner_.consumed(), announced_, received_);
}

bool Bridge::Sleep(uint64_t sent) {
  pollfd watched[] = {
      {from_owner_.socket(), POLLIN}, {to_owner_.socket(), POLLIN}, {wake_sender_.fd(), POLLIN}};
  const auto& [data, room, waker] = watched;
  from_owner_.AnnounceSleep();
  if (IsNews(received_)) to_owner_.AnnounceSleep();
  if (from_owner_.written() == sent && !IsNews(Consumed())) poll(watched, std::size(watched), -1);
  from_owner_.CancelSleep();
  to_owner_.CancelSleep();
  if (waker.revents != 0) wake_sender_.Clear();
  return (data.revents == 0 || from_owner_.Drain().ok()) &&
         (room.revents == 0 || to_owner_.Drain().ok());
}

absl::Status Bridge::ReceiveAll(const Stream& stream) {
  grpc::ByteBuffer buffer;
  ParsedSegment segment;
  while (stream.read(&buffer)) {
    RETURN_IF_ERROR(ParseSegment(buffer, segment));
    if (segment.received == kGoodbye) {
      far_owner_gone_ = true;
      break;
    }
    RETURN_IF_ERROR(Acknowledge(segment.received));
    if (buffer.Length() > sizeof(SegmentHeader) + kMaxSegmentBytes) {
      return absl::DataLossError("a stream segment is larger than 512 KiB");
    }
    const size_t bytes = buffer.Length() - sizeof(SegmentHeader);
    char* room = to_owner_.Reserve(bytes);
    if (room == nullptr) return absl::DataLossError("the stream sends more than was acknowledged");
    for (const auto slice : segment.data) room = std::copy_n(slice.data(), slice.size(), room);
    received_ += bytes;
    if (bytes != 0) to_owner_.Commit(bytes);
    if (IsNews(received_)) wake_sender_.Wake();
  }
  return absl::OkStatus();
}

absl::Status Bridge::SendAll(const Stream& stream) {
  Spinner spinner;
  while (!stopping_) {
    std::span<const char> data;
    uint64_t sent = 0;
    {
      const MutexLock lock(mutex_);
      ASSIGN_OR_RETURN(data, from_owner_.Peek());
      const size_t in_flight = sent_ - from_owner_.total();
      if (in_flight > data.size()) return absl::DataLossError("a ring's index went backwards");
      data = data.subspan(in_flight, std::min(data.size() - in_flight, kMaxSegmentBytes));
      sent = sent_ += data.size();
    }
    if (!data.empty() || IsNews(Consumed())) {
      if (!WriteSegment(stream, announced_ = Consumed(), data)) break;
    } else if (owner_gone_) {
      WriteSegment(stream, kGoodbye, {});
      break;
    } else {
      const auto ready = [&] { return from_owner_.written() != sent || IsNews(Consumed()); };
      if (!spinner.Spin(ready) && !Sleep(sent)) owner_gone_ = true;
    }
  }
  return absl::OkStatus();
}

bool Bridge::WriteSegment(const Stream& stream, uint64_t received, std::span<const char> data) {
  const auto header = SegmentHeader::For(received, data.size());
  using Pages = std::shared_ptr<const Mapping>;
  const grpc::Slice slices[] = {
      grpc::Slice(&header, sizeof header),
      grpc::Slice(
          const_cast<char*>(data.data()), data.size(),
          [](void* pages) { delete static_cast<Pages*>(pages); }, new Pages(from_owner_.pages()))};
  return stream.write(grpc::ByteBuffer(slices, data.empty() ? 1 : 2));
}

}  // namespace clutch

#include "proto/transport/grpc_stream.h"

#include <cstring>
#include <thread>

#include "proto/base/spinner.h"
#include "proto/base/status_macros.h"

namespace clutch {
namespace {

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

bool WriteSegment(const GrpcStream& stream, const Bridge& bridge, uint64_t received,
                  std::span<const char> data = {}) {
  const auto header = SegmentHeader::For(received, data.size());
  using Pages = std::shared_ptr<const Mapping>;
  const grpc::Slice slices[] = {
      grpc::Slice(&header, sizeof header),
      grpc::Slice(
          const_cast<char*>(data.data()), data.size(),
          [](void* pages) { delete static_cast<Pages*>(pages); }, new Pages(bridge.pages()))};
  return stream.write(grpc::ByteBuffer(slices, data.empty() ? 1 : 2));
}

absl::Status ReceiveAll(const GrpcStream& stream, Bridge& bridge, const Waker& sender) {
  grpc::ByteBuffer buffer;
  ParsedSegment segment;
  while (stream.read(&buffer)) {
    RETURN_IF_ERROR(ParseSegment(buffer, segment));
    if (segment.received == kGoodbye) {
      bridge.far_owner_gone = true;
      break;
    }
    RETURN_IF_ERROR(bridge.Acknowledge(segment.received));
    ASSIGN_OR_RETURN(const std::span<char> room,
                     bridge.RoomFor(buffer.Length() - sizeof(SegmentHeader)));
    char* next = room.data();
    for (const auto slice : segment.data) next = std::copy_n(slice.data(), slice.size(), next);
    bridge.Commit(room.size());
    if (bridge.expects_news()) sender.Wake();
  }
  return absl::OkStatus();
}

absl::Status SendAll(const GrpcStream& stream, Bridge& bridge, const Waker& waker,
                     const std::stop_token& stop) {
  Spinner spinner;
  while (!stop.stop_requested()) {
    ASSIGN_OR_RETURN(const Bridge::Outgoing next, bridge.TakeOutgoing());
    if (!next.data.empty() || bridge.has_news()) {
      if (!WriteSegment(stream, bridge, bridge.Announce(), next.data)) break;
    } else if (bridge.owner_gone()) {
      WriteSegment(stream, bridge, kGoodbye);
      break;
    } else if (!spinner.Spin([&] { return bridge.has_work(); })) {
      pollfd woken = {waker.fd(), POLLIN};
      bridge.Sleep(woken, kForever);
      if (woken.revents != 0) waker.Clear();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status GrpcStream::Carry(Bridge& bridge) const {
  if (bridge.area()) return absl::InvalidArgumentError("this job needs a bulk connection");
  const Waker waker;
  if (!waker) return SystemError("eventfd");
  grpc::ByteBuffer buffer;
  const uint64_t received = bridge.received().bytes;
  if (!WriteSegment(*this, bridge, received) || !read(&buffer)) return absl::OkStatus();
  ParsedSegment opening;
  RETURN_IF_ERROR(ParseSegment(buffer, opening));
  RETURN_IF_ERROR(bridge.Resume({opening.received}));
  // The last stream may have lost an acknowledgement.
  if (received != 0 && !WriteSegment(*this, bridge, bridge.Announce())) return absl::OkStatus();
  ++bridge.streams_opened;

  absl::Status sent;
  std::jthread sender([&](const std::stop_token& stop) {
    sent = SendAll(*this, bridge, waker, stop);
    if (!sent.ok()) cancel();
  });
  absl::Status status = ReceiveAll(*this, bridge, waker);
  sender.request_stop();
  waker.Wake();
  if (!status.ok()) cancel();
  sender.join();
  status.Update(sent);
  return status;
}

}  // namespace clutch

#include "proto/transport/packets.h"

#include <poll.h>

namespace clutch {
namespace {

constexpr size_t kPacketTextBytes = size_t{64} << 10;

// A packet's first byte. No text starts with either.
constexpr char kMoreFollows = 1;
constexpr char kLastPacket = 2;

}  // namespace

absl::Status SendMessage(int socket, const google::protobuf::MessageLite& message,
                         std::span<const int> fds, std::chrono::milliseconds timeout) {
  const std::string bytes = message.SerializeAsString();
  for (size_t at = 0; at <= bytes.size(); at += kPacketTextBytes) {
    const bool last = bytes.size() - at < kPacketTextBytes;
    const std::string packet =
        (last ? kLastPacket : kMoreFollows) + bytes.substr(at, kPacketTextBytes);
    if (!AwaitEvent(socket, POLLOUT, timeout)) return absl::DeadlineExceededError("nobody reads");
    RETURN_IF_ERROR(SendPacket(socket, packet, last ? fds : std::span<const int>()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Fd>> ReceiveMessage(int socket, google::protobuf::MessageLite& message,
                                               size_t max_bytes,
                                               std::chrono::milliseconds timeout) {
  for (std::string bytes; bytes.size() <= max_bytes;) {
    ASSIGN_OR_RETURN(Packet packet, AwaitPacket(socket, timeout));
    bytes.append(packet.bytes, 1);
    if (packet.bytes[0] == kMoreFollows && packet.bytes.size() > kPacketTextBytes) continue;
    if (packet.bytes[0] != kLastPacket || !message.ParseFromString(bytes))
      return absl::DataLossError("a message is malformed");
    return std::move(packet.fds);
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("a message is larger than ", max_bytes, " bytes"));
}

}  // namespace clutch

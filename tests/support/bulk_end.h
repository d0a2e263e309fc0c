// The ends of a bulk connection, without TLS or processes.
#pragma once

#include <sys/socket.h>

#include "proto/base/status_macros.h"
#include "proto/commands.pb.h"
#include "proto/transport/bulk_stream.h"
#include "proto/transport/channel.h"

namespace clutch::test {

class PlainSocket final : public StreamSocket {
 public:
  static std::pair<PlainSocket, PlainSocket> Pair() {
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    return {PlainSocket(Fd(ends[0])), PlainSocket(Fd(ends[1]))};
  }
  explicit PlainSocket(Fd socket) : socket_(std::move(socket)) {}

  size_t Read(std::span<char> into) override {
    return Moved(recv(fd(), into.data(), std::min(into.size(), cut_after_bytes), 0));
  }
  size_t Write(std::span<const char> bytes) override {
    return Moved(send(fd(), bytes.data(), std::min(bytes.size(), cut_after_bytes), MSG_NOSIGNAL));
  }
  bool Flush() override { return true; }
  int fd() const override { return socket_.get(); }
  bool broken() const override { return broken_; }
  void Cut() {
    shutdown(fd(), SHUT_RDWR);
    broken_ = true;
  }

  size_t cut_after_bytes = SIZE_MAX;

 private:
  size_t Moved(ssize_t result) {
    if (result == 0 || (result < 0 && errno != EAGAIN)) Cut();
    const size_t bytes = std::max<ssize_t>(result, 0);
    cut_after_bytes -= bytes;
    return bytes;
  }

  Fd socket_;
  bool broken_ = false;
};

// A bridge and its owner's channel.
struct BulkEnd {
  BulkEnd()
      : BulkEnd(*CreateChannel(kLocalRingBytes),
                *StagingArea::CreateFile(StagingArea::kUnitBytes)) {}

  std::unique_ptr<Bridge> bridge;
  Channel owner;

 private:
  BulkEnd(std::pair<ChannelHandle, ChannelHandle> ends, const Fd& area)
      : bridge(*Bridge::Create(std::move(ends.first), *StagingArea::Open(area))),
        owner(*Channel::Open(Copies(ends.second.Descriptors(), area))) {}

  static std::vector<Fd> Copies(const std::vector<int>& rings, const Fd& area) {
    std::vector<Fd> copies;
    copies.reserve(rings.size() + 1);
    for (const int fd : rings) copies.emplace_back(dup(fd));
    copies.emplace_back(dup(area.get()));
    return copies;
  }
};

// What a daemon makes of a client that sends these few bytes and no more.
inline absl::Status ServeBytes(std::span<const char> bytes) {
  auto [near, far] = PlainSocket::Pair();
  near.Write(bytes);
  shutdown(near.fd(), SHUT_WR);
  const BulkEnd daemon;
  BulkStream stream(far);
  RETURN_IF_ERROR(stream.AwaitTicket().status());
  return stream.Carry(*daemon.bridge);
}

}  // namespace clutch::test

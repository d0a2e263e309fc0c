#include "proto/ring.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <bit>

#include "proto/protocol.h"

namespace clutch {
namespace {

constexpr size_t kMaxWaitingDescriptors = 1024;
constexpr int kMaxPacketsPerDrain = 64;
constexpr char kDoorbell[] = "!";

static_assert(sizeof(RingHeader) <= kPageBytes);

}  // namespace

absl::StatusOr<std::pair<RingHandle, RingHandle>> CreateRing(size_t capacity) {
  ASSIGN_OR_RETURN(Fd memory, CreateSharedMemory("clutch-ring", kPageBytes + capacity));
  Fd copy(fcntl(memory.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!copy) return SystemError("dup");
  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  return std::pair(RingHandle{std::move(memory), std::move(sockets.first)},
                   RingHandle{std::move(copy), std::move(sockets.second)});
}

absl::Status RingEnd::Map(RingHandle handle, bool writer) {
  const int fd = handle.memory.get();
  ASSIGN_OR_RETURN(const size_t size, SealedSize(fd));
  capacity_ = size - kPageBytes;
  if (size < 2 * kPageBytes || !std::has_single_bit(capacity_)) {
    return absl::InvalidArgumentError("a ring has an impossible size");
  }
  ASSIGN_OR_RETURN(Mapping pages, Mapping::Private(size + capacity_));
  RETURN_IF_ERROR(MapOver(pages.data(), size, fd, 0));
  RETURN_IF_ERROR(MapOver(pages.data() + size, capacity_, fd, kPageBytes));
  auto* header = reinterpret_cast<RingHeader*>(pages.data());
  own_ = writer ? &header->writer : &header->reader;
  peer_ = writer ? &header->reader : &header->writer;
  data_ = pages.data() + kPageBytes;
  pages_ = std::make_shared<Mapping>(std::move(pages));
  socket_ = std::move(handle.socket);
  return absl::OkStatus();
}

void RingEnd::Advance(size_t bytes) {
  total_ += bytes;
  own_->total.store(total_);
  if (peer_->sleeping.load() != 0 && peer_->sleeping.exchange(0) != 0) {
    // A full socket wakes the peer as well, and a closed one shows in the next Drain().
    SendPacket(socket(), kDoorbell).IgnoreError();
  }
}

absl::Status RingEnd::Drain() {
  for (int i = 0; i < kMaxPacketsPerDrain; ++i) {
    absl::StatusOr<Packet> packet = ReceivePacket(socket(), sizeof kDoorbell);
    if (absl::IsUnavailable(packet.status())) break;
    RETURN_IF_ERROR(packet.status());
    for (Fd& fd : packet->fds) descriptors_.push_back(std::move(fd));
    if (descriptors_.size() > kMaxWaitingDescriptors) {
      return absl::ResourceExhaustedError("too many descriptors were sent ahead of their use");
    }
  }
  return absl::OkStatus();
}

absl::Status RingEnd::SendDescriptor(int fd) { return SendPacket(socket(), kDoorbell, {&fd, 1}); }

absl::StatusOr<Fd> RingEnd::TakeDescriptor() {
  while (descriptors_.empty() && AwaitReadable(socket(), {})) RETURN_IF_ERROR(Drain());
  if (descriptors_.empty()) return absl::InvalidArgumentError("a descriptor is missing");
  Fd fd = std::move(descriptors_.front());
  descriptors_.pop_front();
  return fd;
}

void RingEnd::Shutdown() const { shutdown(socket(), SHUT_RDWR); }

absl::StatusOr<RingWriter> RingWriter::Open(RingHandle handle) {
  RingWriter writer;
  RETURN_IF_ERROR(writer.Map(std::move(handle), true));
  return writer;
}

char* RingWriter::Reserve(size_t bytes) {
  const auto fits = [&] {
    const uint64_t used = total() - last_consumed_;
    return used <= capacity() && bytes <= capacity() - used;
  };
  if (!fits()) last_consumed_ = consumed();
  return fits() ? At(total()) : nullptr;
}

absl::StatusOr<RingReader> RingReader::Open(RingHandle handle) {
  RingReader reader;
  RETURN_IF_ERROR(reader.Map(std::move(handle), false));
  return reader;
}

absl::StatusOr<std::span<const char>> RingReader::Peek() const {
  const uint64_t unread = written() - total();
  if (unread > capacity()) return absl::DataLossError("a ring's index is out of range");
  return std::span<const char>(At(total()), unread);
}

std::vector<int> ChannelHandle::Descriptors() const {
  return {out.memory.get(), out.socket.get(), in.memory.get(), in.socket.get()};
}

absl::StatusOr<ChannelHandle> ChannelHandle::FromDescriptors(std::vector<Fd> fds) {
  if (fds.size() != 4) return absl::InvalidArgumentError("a channel needs four descriptors");
  return ChannelHandle{{std::move(fds[0]), std::move(fds[1])},
                       {std::move(fds[2]), std::move(fds[3])}};
}

absl::StatusOr<std::pair<ChannelHandle, ChannelHandle>> CreateChannel(size_t capacity) {
  ASSIGN_OR_RETURN(auto forth, CreateRing(capacity));
  ASSIGN_OR_RETURN(auto back, CreateRing(capacity));
  return std::pair(ChannelHandle{std::move(forth.first), std::move(back.first)},
                   ChannelHandle{std::move(back.second), std::move(forth.second)});
}

}  // namespace clutch

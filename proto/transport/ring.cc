#include "proto/transport/ring.h"

#include <sys/socket.h>

#include <bit>

#include "proto/protocol.h"

namespace clutch {
namespace {

constexpr size_t kMaxWaitingDescriptors = 16384;
constexpr int kMaxPacketsPerDrain = 64;
constexpr char kDoorbell[] = "!";

static_assert(sizeof(RingHeader) <= kPageBytes);

}  // namespace

absl::StatusOr<std::pair<RingHandle, RingHandle>> CreateRing(size_t capacity) {
  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  std::pair<RingHandle, RingHandle> ends;
  ends.first.socket = std::move(sockets.first);
  ends.second.socket = std::move(sockets.second);
  RETURN_IF_ERROR(
      CreateSharedFiles("clutch-ring", kPageBytes + capacity, [&](Fd file, size_t, size_t) {
        if (!ends.first.memory.emplace_back(Duplicate(file.get()))) return SystemError("dup");
        ends.second.memory.push_back(std::move(file));
        return absl::OkStatus();
      }));
  return ends;
}

absl::Status RingEnd::Map(RingHandle handle, bool writer) {
  ASSIGN_OR_RETURN(const size_t size, SealedSize(handle.memory));
  capacity_ = size - kPageBytes;
  if (size < 2 * kPageBytes || !std::has_single_bit(capacity_)) {
    return absl::InvalidArgumentError("a ring has an impossible size");
  }
  ASSIGN_OR_RETURN(Mapping pages, Mapping::Reserve(size + capacity_));
  RETURN_IF_ERROR(MapOver(pages.data(), size, handle.memory));
  RETURN_IF_ERROR(MapOver(pages.data() + size, capacity_, handle.memory, kPageBytes));
  auto* header = reinterpret_cast<RingHeader*>(pages.data());
  own_ = writer ? &header->writer : &header->reader;
  peer_ = writer ? &header->reader : &header->writer;
  total_ = own_->total;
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
    absl::StatusOr<Packet> packet = ReceivePacket(socket(), sizeof(uint64_t));
    if (absl::IsUnavailable(packet.status())) break;
    RETURN_IF_ERROR(packet.status());
    uint64_t key = 0;
    packet->bytes.copy(reinterpret_cast<char*>(&key), sizeof key);
    for (Fd& fd : packet->fds) descriptors_.emplace(key, std::move(fd));
    if (descriptors_.size() > kMaxWaitingDescriptors) {
      return absl::ResourceExhaustedError("too many descriptors were sent ahead of their use");
    }
  }
  return absl::OkStatus();
}

absl::Status RingEnd::SendDescriptor(uint64_t key, int fd) {
  return SendPacket(socket(), {reinterpret_cast<const char*>(&key), sizeof key}, {&fd, 1});
}

absl::StatusOr<std::vector<Fd>> RingEnd::TakeDescriptors(uint64_t key) {
  absl::Status drained;
  while (drained.ok() && AwaitReadable(socket(), {})) drained = Drain();
  // What the other side sent before it went still counts.
  if (!absl::IsAborted(drained)) RETURN_IF_ERROR(drained);
  std::vector<Fd> fds;
  for (auto [entry, end] = descriptors_.equal_range(key); entry != end;
       entry = descriptors_.erase(entry))
    fds.push_back(std::move(entry->second));
  return fds;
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
  std::vector<int> fds;
  for (const RingHandle* ring : {&out, &in}) {
    fds.push_back(ring->socket.get());
    for (const Fd& file : ring->memory) fds.push_back(file.get());
  }
  if (staging) fds.push_back(staging.get());
  return fds;
}

absl::StatusOr<ChannelHandle> ChannelHandle::FromDescriptors(std::vector<Fd> fds) {
  if (fds.size() < 4) return absl::InvalidArgumentError("a channel lacks descriptors");
  const auto ring = [](std::span<Fd> own) {
    return RingHandle{{std::move_iterator(own.begin() + 1), std::move_iterator(own.end())},
                      std::move(own[0])};
  };
  // Both rings have as many, so an odd one is the staging area's.
  const size_t each = fds.size() / 2;
  return ChannelHandle{ring(std::span(fds).first(each)), ring(std::span(fds).subspan(each, each)),
                       fds.size() % 2 != 0 ? std::move(fds.back()) : Fd()};
}

absl::StatusOr<std::pair<ChannelHandle, ChannelHandle>> CreateChannel(size_t capacity) {
  // An end's descriptors must fit one packet.
  if (LargestFileBytes() < (kPageBytes + capacity) / (kMaxPacketFds / 2 - 1))
    return absl::ResourceExhaustedError(
        "the limit on file size (ulimit -f) is too low for a job's rings");
  ASSIGN_OR_RETURN(auto forth, CreateRing(capacity));
  ASSIGN_OR_RETURN(auto back, CreateRing(capacity));
  return std::pair(ChannelHandle{std::move(forth.first), std::move(back.first)},
                   ChannelHandle{std::move(back.second), std::move(forth.second)});
}

}  // namespace clutch

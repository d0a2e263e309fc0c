// Owned descriptors, and the packet sockets that pass them between processes.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/base/status_macros.h"

namespace clutch {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) close(fd_);
  }

  // Takes a new descriptor and moves it above 2. A program that runs with a standard stream closed
  // would otherwise write its output into it.
  static Fd AboveStandardStreams(int fd);

  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Packet {
  std::string bytes;
  std::vector<Fd> fds;
};

using KeyedFds = std::multimap<uint64_t, Fd>;

std::vector<int> NumbersOf(std::span<const Fd> fds);
Fd Duplicate(int fd);
// Whether half of this process's descriptors are still free, going by a new one's number.
bool HasDescriptorsToSpare(const Fd& newest);
// Raises the limit as far as it goes. Call it before there are threads: after that, each doubling
// of the descriptor table stalls one for milliseconds.
void PrepareForManyDescriptors();

inline constexpr std::chrono::milliseconds kForever{-1};
// The kernel's SCM_MAX_FD.
inline constexpr size_t kMaxPacketFds = 253;
inline constexpr size_t kMaxPacketBytes = size_t{192} << 10;

absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair();
absl::StatusOr<Fd> ConnectUnix(const std::string& path, int type);
// Only its owner can use the new file.
absl::StatusOr<Fd> ListenUnix(const std::string& path, int type);

// Neither call blocks. A closed peer is Aborted; a full or empty socket is Unavailable.
absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> fds = {});
absl::StatusOr<Packet> ReceivePacket(int socket, size_t max_bytes = kMaxPacketBytes);

// Waits for a packet; a negative `timeout` waits without limit.
absl::StatusOr<Packet> AwaitPacket(int socket, std::chrono::milliseconds timeout);
bool AwaitReadable(int fd, std::chrono::milliseconds timeout);
// `event` is one of poll's. A hang-up counts too.
bool AwaitEvent(int fd, int16_t event, std::chrono::milliseconds timeout);

// Who is at the other end of a unix socket.
ucred CredentialsOf(int connection);
// Readable once the process has ended.
Fd OpenProcess(pid_t pid);

// An eventfd: wakes a thread that polls it.
class Waker {
 public:
  Waker();
  void Wake() const;
  void Clear() const;
  int fd() const { return fd_.get(); }
  // False if there was no descriptor for it.
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  Fd fd_;
};

}  // namespace clutch

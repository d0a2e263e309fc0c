#include "proto/base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <sys/resource.h>
#include <algorithm>
#include <memory>

namespace clutch {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  char bytes[CMSG_SPACE(kMaxPacketFds * sizeof(int))];
};

using AddressCall = int (*)(int, const sockaddr*, socklen_t);

absl::StatusOr<Fd> UnixSocket(const std::string& path, int type, AddressCall call) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": a socket's path can have at most ",
                                                   sizeof address.sun_path - 1, " bytes"));
  }
  path.copy(address.sun_path, path.size());
  Fd fd = Fd::AboveStandardStreams(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd || call(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return SystemError(path);
  }
  return fd;
}

// The file gets the socket's mode. Changing the umask instead would hit other threads' files.
int BindPrivately(int socket, const sockaddr* address, socklen_t size) {
  return fchmod(socket, 0600) == 0 ? bind(socket, address, size) : -1;
}

absl::Status SocketError() {
  // The second means that too many descriptors are on their way.
  return errno == EAGAIN || errno == ETOOMANYREFS ? absl::Status(absl::StatusCode::kUnavailable, "")
                                                  : absl::AbortedError(strerror(errno));
}

}  // namespace

Fd Fd::AboveStandardStreams(int fd) {
  Fd owned(fd);
  if (fd < 0 || fd > STDERR_FILENO) return owned;
  return Fd(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

std::vector<int> NumbersOf(std::span<const Fd> fds) {
  std::vector<int> numbers(fds.size());
  std::ranges::transform(fds, numbers.begin(), &Fd::get);
  return numbers;
}

Fd Duplicate(int fd) { return Fd(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }

bool HasDescriptorsToSpare(const Fd& newest) { return newest.get() < sysconf(_SC_OPEN_MAX) / 2; }

void PrepareForManyDescriptors() {
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  close(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, std::min<rlim_t>(files.rlim_cur - 1, 8191)));
}

absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("socketpair");
  }
  return std::pair(Fd::AboveStandardStreams(ends[0]), Fd::AboveStandardStreams(ends[1]));
}

absl::StatusOr<Fd> ConnectUnix(const std::string& path, int type) {
  return UnixSocket(path, type, connect);
}

absl::StatusOr<Fd> ListenUnix(const std::string& path, int type) {
  ASSIGN_OR_RETURN(Fd fd, UnixSocket(path, type, BindPrivately));
  if (listen(fd.get(), SOMAXCONN) != 0) return SystemError(path);
  return fd;
}

absl::Status SendPacket(int socket, std::string_view bytes, std::span<const int> fds) {
  if (fds.size() > kMaxPacketFds) return absl::InvalidArgumentError("too many descriptors");
  iovec data = {const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    std::memset(control.bytes, 0, message.msg_controllen);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) return SocketError();
  return absl::OkStatus();
}

absl::StatusOr<Packet> ReceivePacket(int socket, size_t max_bytes) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(max_bytes);
  iovec data = {buffer.get(), max_bytes};
  ControlBuffer control;
  msghdr message = {.msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = control.bytes,
                    .msg_controllen = sizeof control.bytes};
  constexpr int kFlags = MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
  ssize_t size = recvmsg(socket, &message, kFlags);
  // A peer that exits with packets unread causes one reset; its own last packets come after it.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(socket, &message, kFlags);
  if (size < 0) return SocketError();

  Packet packet{.bytes = std::string(buffer.get(), size)};
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      packet.fds.push_back(Fd::AboveStandardStreams(fd));
    }
  }
  if (size == 0) return absl::AbortedError("the connection was closed");
  if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
    return absl::AbortedError("a packet was too large");
  }
  return packet;
}

bool AwaitEvent(int fd, int16_t event, std::chrono::milliseconds timeout) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + timeout;
  pollfd watched = {.fd = fd, .events = event};
  while (true) {
    const int ready = poll(&watched, 1, static_cast<int>(timeout.count()));
    if (ready >= 0 || errno != EINTR) return ready > 0;
    // A program's timer signals must not start the wait anew.
    if (timeout.count() > 0)
      timeout = std::max(std::chrono::ceil<decltype(timeout)>(deadline - Clock::now()), {});
  }
}

bool AwaitReadable(int fd, std::chrono::milliseconds timeout) {
  return AwaitEvent(fd, POLLIN, timeout);
}

ucred CredentialsOf(int connection) {
  ucred peer = {0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

Fd OpenProcess(pid_t pid) {
  return Fd::AboveStandardStreams(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

absl::StatusOr<Packet> AwaitPacket(int socket, std::chrono::milliseconds timeout) {
  if (!AwaitReadable(socket, timeout)) return absl::DeadlineExceededError("no answer in time");
  return ReceivePacket(socket);
}

Waker::Waker() : fd_(Fd::AboveStandardStreams(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {}

void Waker::Wake() const { eventfd_write(fd_.get(), 1); }

void Waker::Clear() const {
  eventfd_t count = 0;
  eventfd_read(fd_.get(), &count);
}

}  // namespace clutch

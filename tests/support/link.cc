#include "tests/support/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <deque>
#include <list>

namespace clutch::test {
namespace {

using Clock = std::chrono::steady_clock;

// Binds to a free port if `port` is zero, and connects otherwise.
Fd Loopback(int& port) {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if ((port == 0 ? bind : connect)(fd.get(), generic, size) != 0) return {};
  if (port == 0 && getsockname(fd.get(), generic, &size) == 0) port = ntohs(address.sin_port);
  return fd;
}

constexpr int64_t kMostPerRead = 256 << 10;

// The slowest hop of one direction, with the queue before it.
class Bottleneck {
 public:
  // Bytes come out of it in steps of this size.
  static constexpr int64_t kStep = 16 << 10;

  explicit Bottleneck(int64_t bytes_per_second) : rate_(bytes_per_second) {}

  Clock::duration TimeOf(int64_t bytes) const {
    return std::chrono::nanoseconds(rate_ == 0 ? 0 : bytes * 1'000'000'000 / rate_);
  }
  int64_t BytesIn(Clock::duration time) const {
    return static_cast<int64_t>(std::chrono::duration<double>(time).count() * rate_);
  }

  // What it takes now from a sender that has `unsent` bytes on a link of that delay. They are
  // bounded too, so a receiver that does not read holds its sender back.
  int64_t Room(Clock::time_point now, int64_t unsent, Clock::duration delay) const {
    if (rate_ == 0) return kMostPerRead;
    // Enough to keep the link full while the relay waits for a processor.
    const int64_t capacity = std::max(BytesIn(std::chrono::milliseconds(10)), 4 * kStep);
    const int64_t room = capacity - BytesIn(std::max(free_at_, now) - now);
    // A few large reads cost less than many small ones.
    const bool worth_reading = room >= std::min(capacity / 4, kMostPerRead);
    return worth_reading && unsent < 2 * (capacity + BytesIn(delay)) ? std::min(room, kMostPerRead)
                                                                     : 0;
  }

  // Returns when the bytes' turn begins.
  Clock::time_point Admit(Clock::time_point now, int64_t bytes) {
    const Clock::time_point turn = std::max(free_at_, now);
    free_at_ = turn + TimeOf(bytes);
    return turn;
  }

 private:
  int64_t rate_;
  Clock::time_point free_at_;
};

// The bytes on their way from one end of a connection to the other.
class Flow {
 public:
  int64_t unsent() const { return unsent_; }
  bool ended() const { return ended_; }

  // They begin to arrive at `start`. No bytes mean the sender's end.
  void Add(Clock::time_point start, std::string_view bytes) {
    pieces_.push_back({start, std::string(bytes)});
    unsent_ += std::ssize(bytes);
    ended_ = bytes.empty();
  }

  // Sends what is due, and brings `wake` forward to when more is. False if the connection is over.
  bool Deliver(int socket, const Bottleneck& hop, Clock::time_point& wake) {
    while (!pieces_.empty()) {
      Piece& piece = pieces_.front();
      const int64_t size = std::ssize(piece.bytes);
      const Clock::time_point now = Clock::now();
      const Clock::time_point next =
          piece.start + hop.TimeOf(std::min(size, piece.sent + Bottleneck::kStep));
      if (next > now) {
        wake = std::min(wake, next);
        break;
      }
      if (size == 0) return false;
      const int64_t due =
          piece.start + hop.TimeOf(size) <= now ? size : hop.BytesIn(now - piece.start);
      const ssize_t sent =
          send(socket, &piece.bytes[piece.sent], due - piece.sent, MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0) return errno == EAGAIN;
      unsent_ -= sent;
      if ((piece.sent += sent) == size) pieces_.pop_front();
    }
    return true;
  }

 private:
  struct Piece {
    Clock::time_point start;
    std::string bytes;
    int64_t sent = 0;
  };

  std::deque<Piece> pieces_;
  int64_t unsent_ = 0;
  bool ended_ = false;
};

struct Connection {
  // The client's, then the daemon's; and what comes from each.
  Fd ends[2];
  Flow flows[2];
  bool closed = false;
};

// Left alone, the kernel grows the buffer into a second queue of many megabytes.
void BoundReceiveBuffers(const Connection& connection) {
  const int bytes = kMostPerRead;
  for (const Fd& end : connection.ends)
    setsockopt(end.get(), SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes);
}

}  // namespace

int FreePort() {
  int port = 0;
  Loopback(port);
  return port;
}

DeafPort::DeafPort() : listener_(Loopback(port_)) {
  listen(listener_.get(), 0);
  first_caller_ = Loopback(port_);
}

Link::Link(int target_port, std::chrono::microseconds delay, int64_t bytes_per_second)
    : target_port_(target_port), delay_(delay), bytes_per_second_(bytes_per_second) {
  listener_ = Loopback(port_);
  listen(listener_.get(), SOMAXCONN);
  thread_ = std::thread(&Link::Run, this);
}

Link::~Link() {
  stopping_ = true;
  thread_.join();
}

void Link::Run() {
  std::list<Connection> connections;
  Bottleneck hops[] = {Bottleneck(bytes_per_second_), Bottleneck(bytes_per_second_)};
  const auto room = [&](const Connection& connection, int side) -> int64_t {
    const Flow& flow = connection.flows[side];
    return flow.ended() || silent ? 0 : hops[side].Room(Clock::now(), flow.unsent(), delay_);
  };
  std::string buffer(kMostPerRead, '\0');
  Clock::time_point wake;
  while (!stopping_) {
    std::vector<pollfd> watched = {{listener_.get(), POLLIN}};
    for (const Connection& connection : connections) {
      for (const int side : {0, 1})
        watched.push_back({room(connection, side) == 0 ? -1 : connection.ends[side].get(), POLLIN});
    }
    const timespec rest = {0, std::max(wake - Clock::now(), Clock::duration()).count()};
    ppoll(watched.data(), watched.size(), &rest, nullptr);
    wake = Clock::now() + std::chrono::microseconds(200);
    if (watched[0].revents != 0) {
      int port = target_port_;
      connections.push_back(
          {{Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)), Loopback(port)}});
      if (bytes_per_second_ != 0) BoundReceiveBuffers(connections.back());
    }
    bool cut = down;
    auto last_served = connections.end();
    for (auto connection = connections.begin(); connection != connections.end(); ++connection) {
      for (int side = 0; side < 2 && !silent; ++side) {
        Flow& flow = connection->flows[side];
        const int64_t most = room(*connection, side);
        ssize_t size =
            most == 0 ? 0 : recv(connection->ends[side].get(), buffer.data(), most, MSG_DONTWAIT);
        if (most != 0 && (size >= 0 || errno != EAGAIN)) {
          size = std::max<ssize_t>(size, 0);
          flow.Add(hops[side].Admit(Clock::now(), size) + delay_,
                   std::string_view(buffer).substr(0, size));
          last_served = connection;
          (side == 0 ? bytes_to_daemon : bytes_to_client) += size;
          if (cut_after_bytes > 0 && (cut_after_bytes -= size) <= 0) {
            cut = true;
            ++cuts;
          }
        }
        if (!cut && !flow.Deliver(connection->ends[1 - side].get(), hops[side], wake))
          connection->closed = true;
      }
    }
    // Connections take turns at the bottleneck.
    if (last_served != connections.end())
      connections.splice(connections.end(), connections, last_served);
    std::erase_if(connections,
                  [&](const Connection& connection) { return cut || connection.closed; });
  }
}

}  // namespace clutch::test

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

struct Connection {
  // The client's, then the daemon's; and the bytes on their way from each. Empty bytes mean its
  // end.
  Fd ends[2];
  std::deque<std::pair<Clock::time_point, std::string>> under_way[2];
  bool ended[2] = {};
  bool closed = false;
};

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

Link::Link(int target_port, std::chrono::microseconds delay)
    : target_port_(target_port), delay_(delay) {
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
  std::string buffer(1 << 18, '\0');
  while (!stopping_) {
    std::vector<pollfd> watched = {{listener_.get(), POLLIN}};
    for (const Connection& connection : connections) {
      for (const int side : {0, 1})
        watched.push_back(
            {connection.ended[side] || silent ? -1 : connection.ends[side].get(), POLLIN});
    }
    const timespec tick = {0, 200'000};
    ppoll(watched.data(), watched.size(), &tick, nullptr);
    if (watched[0].revents != 0) {
      int port = target_port_;
      connections.push_back(
          {{Fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)), Loopback(port)}});
    }
    bool cut = down;
    for (Connection& connection : connections) {
      for (int side = 0; side < 2 && !silent; ++side) {
        auto& queue = connection.under_way[side];
        const ssize_t size =
            connection.ended[side]
                ? 0
                : recv(connection.ends[side].get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
        if (!connection.ended[side] && (size >= 0 || errno != EAGAIN)) {
          connection.ended[side] = size <= 0;
          queue.emplace_back(Clock::now() + delay_, buffer.substr(0, std::max<ssize_t>(size, 0)));
          (side == 0 ? bytes_to_daemon : bytes_to_client) += queue.back().second.size();
          if (cut_after_bytes > 0 && (cut_after_bytes -= std::ssize(queue.back().second)) <= 0) {
            cut = true;
            ++cuts;
          }
        }
        while (!cut && !queue.empty() && queue.front().first <= Clock::now()) {
          std::string& bytes = queue.front().second;
          const ssize_t sent = send(connection.ends[1 - side].get(), bytes.data(), bytes.size(),
                                    MSG_DONTWAIT | MSG_NOSIGNAL);
          connection.closed |= bytes.empty() || (sent < 0 && errno != EAGAIN);
          if (sent <= 0) break;
          if (bytes.erase(0, sent).empty()) queue.pop_front();
        }
      }
    }
    std::erase_if(connections,
                  [&](const Connection& connection) { return cut || connection.closed; });
  }
}

}  // namespace clutch::test

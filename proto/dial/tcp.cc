#include "proto/dial/tcp.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "absl/strings/strip.h"
#include "proto/base/status_macros.h"

namespace clutch {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

std::string PortOf(const std::string& address) { return address.substr(address.rfind(':') + 1); }

absl::StatusOr<Addresses> Resolve(const std::string& host, const std::string& port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found))
    return absl::UnavailableError(absl::StrCat(host, ": ", gai_strerror(error)));
  return Addresses(found, freeaddrinfo);
}

void SetOption(const Fd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

Fd NewSocket(const addrinfo& address) {
  Fd made(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (made) SetOption(made, IPPROTO_TCP, TCP_NODELAY, 1);
  return made;
}

// It lies at the same place in both families.
in_port_t& PortIn(sockaddr* address) { return reinterpret_cast<sockaddr_in*>(address)->sin_port; }

std::vector<Fd> ListenOn(const std::string& host, int& port) {
  std::vector<Fd> listeners;
  const absl::StatusOr<Addresses> addresses = Resolve(host, "0");
  for (addrinfo* at = addresses.ok() ? addresses->get() : nullptr; at; at = at->ai_next) {
    Fd listener = NewSocket(*at);
    SetOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    PortIn(at->ai_addr) = htons(port);
    if (bind(listener.get(), at->ai_addr, at->ai_addrlen) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0 ||
        getsockname(listener.get(), at->ai_addr, &at->ai_addrlen) != 0)
      continue;
    port = ntohs(PortIn(at->ai_addr));
    listeners.push_back(std::move(listener));
  }
  return listeners;
}

}  // namespace

std::string HostOf(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
}

absl::StatusOr<Fd> ConnectTcp(const std::string& address, std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(const Addresses addresses, Resolve(HostOf(address), PortOf(address)));
  int error = 0;
  for (const addrinfo* at = addresses.get(); at != nullptr; at = at->ai_next) {
    Fd socket = NewSocket(*at);
    error = socket && connect(socket.get(), at->ai_addr, at->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      error = ETIMEDOUT;
      socklen_t size = sizeof error;
      if (AwaitEvent(socket.get(), POLLOUT, timeout))
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error == 0) return socket;
  }
  return absl::UnavailableError(std::system_category().message(error));
}

absl::StatusOr<std::vector<Fd>> ListenTcp(const std::string& address, int& port) {
  port = std::stoi(PortOf(address));
  const std::string host = HostOf(address);
  const bool wildcard = host == "0.0.0.0" || host == "::";
  std::vector<Fd> listeners = ListenOn(wildcard ? "::" : host, port);
  if (listeners.empty() && wildcard) listeners = ListenOn("0.0.0.0", port);
  if (!listeners.empty()) return listeners;
  return absl::UnavailableError("cannot listen on " + address +
                                ": it is in use, or not an address of this machine");
}

Fd AcceptTcp(const Fd& listener) {
  Fd socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket) SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

std::string PeerOf(int socket) {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "";
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (getpeername(socket, generic, &size) == 0)
    getnameinfo(generic, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string plain(absl::StripPrefix(host, "::ffff:"));
  return absl::StrCat(plain.contains(':') ? "[" + plain + "]" : plain, ":", port);
}

}  // namespace clutch

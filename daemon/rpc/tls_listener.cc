#include "daemon/rpc/tls_listener.h"

#include <sys/socket.h>

#include "daemon/config/log.h"
#include "proto/dial/tcp.h"
#include "proto/transport/bulk_stream.h"

namespace clutch::daemon {
namespace {

// After a restart, all remote jobs shake hands at once, and are stalled until they have.
constexpr size_t kThreads = 4;
// For each thread. Past this, its oldest is dropped.
constexpr size_t kMaxNewcomers = 4096 / kThreads;
constexpr size_t kRecordHeaderBytes = 5;
constexpr size_t kMaxRecordBytes = 16384;
constexpr char kHandshakeRecord = 22;

// Until that many bytes have come, the socket does not count as readable.
void AwaitBytes(const Fd& socket, size_t bytes) {
  const int count = static_cast<int>(bytes);
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVLOWAT, &count, sizeof count);
}

absl::Status CarryJob(const Core& core, const Caller& caller, BulkStream& stream, int socket) {
  ASSIGN_OR_RETURN(const std::string ticket, stream.AwaitTicket());
  ASSIGN_OR_RETURN(const auto job, JobFor(caller, ticket, core));
  return job->Attach({.carry = [&](Bridge& bridge) { return stream.Carry(bridge); },
                      .cancel = [socket] { shutdown(socket, SHUT_RDWR); }});
}

}  // namespace

absl::StatusOr<TlsSettings> TlsListener::SettingsOf(const Authority::ServerIdentity& identity) {
  return SettingsFor({identity.key, identity.certificate, identity.client_authority});
}

absl::StatusOr<std::unique_ptr<TlsListener>> TlsListener::Create(const Core& core,
                                                                 const std::string& address,
                                                                 const wire::Handover& inherited) {
  auto listener = std::make_unique<TlsListener>(core);
  if (!listener->stop_) return SystemError("eventfd");
  ASSIGN_OR_RETURN(const Authority::ServerIdentity identity, core.authority.Identity());
  ASSIGN_OR_RETURN(listener->settings_, SettingsOf(identity));
  listener->port_ = static_cast<int>(inherited.tcp_port());
  ASSIGN_OR_RETURN(listener->listeners_, inherited.tcp_sockets().empty()
                                             ? ListenTcp(address, listener->port_)
                                             : InheritAll(inherited.tcp_sockets()));
  listener->endpoint_ = NewTlsEndpoint(core, identity);
  if (!listener->endpoint_->server) return absl::InternalError("gRPC cannot serve TLS");
  return listener;
}

TlsListener::~TlsListener() {
  stop_.Wake();
  threads_.clear();
  MutexLock lock(mutex_);
  const auto all_ended = [this]() REQUIRES_LOCK(mutex_) { return bulk_sockets_.empty(); };
  // They get a moment to say why their jobs have ended.
  one_ended_.wait_for(lock, std::chrono::milliseconds(200), all_ended);
  for (const int socket : bulk_sockets_) shutdown(socket, SHUT_RDWR);
  one_ended_.wait(lock, all_ended);
}

void TlsListener::Start() {
  while (threads_.size() < kThreads) threads_.emplace_back(&TlsListener::Run, this);
}

void TlsListener::Bequeath(wire::Handover& to) {
  stop_.Wake();
  threads_.clear();
  BequeathAll(NumbersOf(listeners_), *to.mutable_tcp_sockets());
  to.set_tcp_port(port_);
}

void TlsListener::Run() {
  std::list<Newcomer> newcomers;
  while (true) {
    std::vector<pollfd> watched = {{stop_.fd(), POLLIN}};
    for (const Fd& listener : listeners_) watched.push_back({listener.get(), POLLIN});
    for (const Newcomer& newcomer : newcomers) {
      watched.push_back({newcomer.tls ? newcomer.tls->fd() : newcomer.socket.get(),
                         static_cast<int16_t>(newcomer.awaited | POLLRDHUP)});
    }
    poll(watched.data(), watched.size(), newcomers.empty() ? -1 : 1000);
    if (watched.front().revents != 0) return;

    const auto now = std::chrono::steady_clock::now();
    auto result = watched.begin() + 1 + std::ssize(listeners_);
    for (auto newcomer = newcomers.begin(); newcomer != newcomers.end(); ++result) {
      const bool stays =
          (result->revents == 0 || Advance(*newcomer, result->revents)) && now < newcomer->deadline;
      newcomer = stays ? std::next(newcomer) : newcomers.erase(newcomer);
    }
    for (size_t i = 0; i < listeners_.size(); ++i) {
      if (watched[1 + i].revents == 0) continue;
      if (Fd socket = AcceptTcp(listeners_[i])) {
        newcomers.push_back({now + kOpeningTimeout, std::move(socket)});
        if (newcomers.size() > kMaxNewcomers) newcomers.pop_front();
      } else if (errno == EMFILE || errno == ENFILE) {
        AwaitReadable(stop_.fd(), std::chrono::milliseconds(100));
      }
    }
  }
}

bool TlsListener::Advance(Newcomer& newcomer, int16_t events) {
  const bool ended = (events & (POLLRDHUP | POLLHUP | POLLERR)) != 0;
  if (!newcomer.tls && (ended || !Sort(newcomer))) return false;
  if (!newcomer.tls) return true;
  const absl::StatusOr<int16_t> awaited = newcomer.tls->Handshake();
  if (!awaited.ok()) return false;
  if ((newcomer.awaited = *awaited) != 0) return !ended;

  const MutexLock lock(mutex_);
  const int socket = newcomer.tls->fd();
  try {
    std::thread(&TlsListener::ServeBulk, this, std::move(newcomer.tls)).detach();
    bulk_sockets_.insert(socket);
  } catch (const std::system_error&) {
    Log("no thread could be started for a bulk connection");
  }
  return false;
}

bool TlsListener::Sort(Newcomer& newcomer) {
  char record[kRecordHeaderBytes + kMaxRecordBytes];
  const ssize_t size = recv(newcomer.socket.get(), record, sizeof record, MSG_PEEK);
  if (size <= 0) return false;
  const std::string_view first(record, size);
  size_t whole = kRecordHeaderBytes;
  if (first.size() >= whole)
    whole += static_cast<uint8_t>(first[3]) << 8 | static_cast<uint8_t>(first[4]);
  if (first.front() == kHandshakeRecord && whole <= sizeof record && first.size() < whole) {
    // Short of memory, the kernel wakes a reader early.
    if (std::exchange(newcomer.wanted_bytes, whole) == whole) return false;
    AwaitBytes(newcomer.socket, whole);
    return true;
  }
  AwaitBytes(newcomer.socket, 1);
  if (!AsksForBulk(first)) {
    endpoint_->Serve(std::move(newcomer.socket));
    return false;
  }
  auto tls = TlsSocket::FromClient(settings_, std::move(newcomer.socket));
  if (!tls.ok()) return false;
  newcomer.tls = *std::move(tls);
  return true;
}

void TlsListener::ServeBulk(std::unique_ptr<TlsSocket> tls) {
  {
    BulkStream stream(*tls);
    stream.End(
        Serve(RemoteCaller(core_.authority, ToPem(tls->peer()), PeerOf(tls->fd())),
              [&](const Caller& caller) { return CarryJob(core_, caller, stream, tls->fd()); }));
  }
  const MutexLock lock(mutex_);
  bulk_sockets_.erase(tls->fd());
  tls.reset();
  one_ended_.notify_all();
}

}  // namespace clutch::daemon

#include "client/link/bulk_dialer.h"

#include <thread>

#include "proto/base/status_macros.h"
#include "proto/dial/tcp.h"
#include "proto/protocol.h"

namespace clutch::link {
namespace {

BulkDialer::Dialled DialBulk(const std::string& address, const std::string& name,
                             const BulkDialer::Settings& shared,
                             std::chrono::milliseconds timeout) {
  ASSIGN_OR_RETURN(const TlsSettings settings, shared.get());
  ASSIGN_OR_RETURN(Fd socket, ConnectTcp(address, timeout));
  ASSIGN_OR_RETURN(auto tls, TlsSocket::ToDaemon(settings, std::move(socket), name));
  while (true) {
    ASSIGN_OR_RETURN(const int16_t awaited, tls->Handshake());
    if (awaited == 0) return tls;
    if (!AwaitEvent(tls->fd(), awaited, timeout))
      return absl::UnavailableError("no answer in time");
  }
}

}  // namespace

BulkDialer::BulkDialer(std::string address, Credential credential)
    : address_(std::move(address)),
      name_(credential.pins_daemon ? kPinnedServerName : HostOf(address_)),
      settings_(std::async(std::launch::deferred, SettingsFor, std::move(credential))) {
  // Detached, since a refusal of the job must not wait for it.
  std::packaged_task<Dialled()> first(std::bind_front(DialBulk, address_, name_, settings_,
                                                      std::chrono::milliseconds(2 * kKeepaliveMs)));
  first_ = first.get_future();
  std::thread(std::move(first)).detach();
}

BulkDialer::Dialled BulkDialer::Dial(std::chrono::milliseconds timeout) {
  if (first_.valid()) {
    if (Dialled first = first_.get(); first.ok()) return first;
  }
  return DialBulk(address_, name_, settings_, timeout);
}

}  // namespace clutch::link

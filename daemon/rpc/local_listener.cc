#include "daemon/rpc/local_listener.h"

#include <poll.h>
#include <sys/stat.h>

#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kTidyPeriod = 100ms;

absl::StatusOr<Fd> ListenAt(const std::string& path, int type) {
  struct stat existing = {};
  if (lstat(path.c_str(), &existing) == 0 && !S_ISSOCK(existing.st_mode)) {
    return absl::AlreadyExistsError(path + " exists and is not a socket");
  }
  unlink(path.c_str());
  return ListenUnix(path, type);
}

absl::Status OpenToUsers(const std::string& path, const std::string& group_name) {
  const std::optional<gid_t> group = FindGroup(group_name);
  const mode_t mode = geteuid() != 0 ? 0600 : group ? 0660 : 0666;
  if ((group && chown(path.c_str(), -1, *group) != 0) || chmod(path.c_str(), mode) != 0)
    return SystemError(path);
  return absl::OkStatus();
}

Fd Accept(const Fd& socket) {
  Fd connection(accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // The socket stays readable, so without a pause this would spin.
  if (!connection && (errno == EMFILE || errno == ENFILE)) std::this_thread::sleep_for(10ms);
  return connection;
}

}  // namespace

absl::Status LocalListener::CheckSettings(const Config& config) {
  return config.socket_group.empty() || FindGroup(config.socket_group)
             ? absl::OkStatus()
             : absl::NotFoundError("daemon.socket_group: there is no group " + config.socket_group);
}

absl::StatusOr<std::unique_ptr<LocalListener>> LocalListener::Create(
    const Core& core, const std::string& path, const DescriptorNumbers& inherited) {
  auto listener = std::make_unique<LocalListener>(core, path);
  const std::shared_ptr<const Config> config = core.settings.Get();
  if (!core.pod_share) RETURN_IF_ERROR(CheckSettings(*config));
  const bool inherits = inherited.size() == 2;
  ASSIGN_OR_RETURN(
      listener->companion_socket_,
      inherits ? Inherit(inherited[0]) : ListenAt(path + kCompanionSuffix, SOCK_SEQPACKET));
  ASSIGN_OR_RETURN(listener->rpc_socket_,
                   inherits ? Inherit(inherited[1]) : ListenAt(path, SOCK_STREAM));
  for (const std::string& file : {path + kCompanionSuffix, path}) {
    const absl::Status opened = OpenToUsers(file, core.pod_share ? "" : config->socket_group);
    if (!inherits) RETURN_IF_ERROR(opened);
    // Running jobs do not need the file.
    if (!opened.ok()) Log(Message(opened));
  }
  return listener;
}

LocalListener::~LocalListener() {
  if (rpc_socket_) unlink(path_.c_str());
  if (companion_socket_) unlink((path_ + kCompanionSuffix).c_str());
  Enter(State::kStopping);
  if (thread_.joinable()) thread_.join();
}

void LocalListener::Bequeath(DescriptorNumbers& to) {
  Enter(State::kStopping);
  thread_.join();
  BequeathAll(std::array{companion_socket_.get(), rpc_socket_.get()}, to);
}

void LocalListener::Enter(State state) {
  state_ = state;
  waker_.Wake();
}

void LocalListener::Run() {
  auto next_tidying = std::chrono::steady_clock::now();
  while (state_ != State::kStopping) {
    pollfd watched[] = {
        {waker_.fd(), POLLIN}, {rpc_socket_.get(), POLLIN}, {companion_socket_.get(), POLLIN}};
    const auto& [waker, rpc, companion] = watched;
    poll(watched, std::size(watched),
         endpoints_.empty() && companion_.empty() ? -1 : kTidyPeriod.count());
    if (waker.revents != 0) {
      waker_.Clear();
      endpoints_.ReportNotServing();
    }
    if (Fd connection = rpc.revents != 0 ? Accept(rpc_socket_) : Fd())
      endpoints_.Add(std::move(connection));
    if (Fd connection = companion.revents != 0 ? Accept(companion_socket_) : Fd())
      companion_.Add(std::move(connection));
    if (std::chrono::steady_clock::now() < next_tidying) continue;
    next_tidying = std::chrono::steady_clock::now() + kTidyPeriod;
    endpoints_.StopIdle();
    companion_.ForgetServed();
  }
}

}  // namespace clutch::daemon

#include "daemon/auth/caller.h"

#include <grpcpp/server_context.h>

#include <map>

#include "absl/cleanup/cleanup.h"
#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "proto/base/fd.h"
#include "proto/base/mutex.h"
#include "proto/base/status_macros.h"
#include "proto/dial/servers.h"

namespace clutch::daemon {
namespace {

// Each call holds a thread.
constexpr int kMaxCallsPerTenant = 640;

absl::Status ServeWithinLimit(const Caller& caller, const Handler& handler) {
  static Mutex mutex;
  static std::map<std::string, int> calls;
  const auto count = [&](int change) {
    const MutexLock lock(mutex);
    const int now = calls[caller.tenant] += change;
    if (now == 0) calls.erase(caller.tenant);
    return now;
  };
  const absl::Cleanup leave = [&] { count(-1); };
  if (count(1) <= kMaxCallsPerTenant) return handler(caller);
  return Refused(caller.Describe(),
                 absl::ResourceExhaustedError(
                     absl::StrCat("a tenant can make ", kMaxCallsPerTenant, " calls at once")));
}

std::vector<gid_t> OtherGroupsOfPeer(int connection) {
  socklen_t size = 0;
  getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  return groups;
}

}  // namespace

wire::SavedCaller Saved(const Caller& caller) {
  wire::SavedCaller saved;
  saved.set_tenant(caller.tenant);
  saved.set_administrator(caller.administrator);
  if (caller.uid) saved.set_uid(*caller.uid);
  saved.set_pid(caller.pid);
  saved.set_address(caller.address);
  saved.mutable_groups()->Add(caller.groups.begin(), caller.groups.end());
  if (caller.share) *saved.mutable_share() = *caller.share;
  saved.set_credential(caller.credential);
  return saved;
}

Caller Restored(const wire::SavedCaller& saved) {
  return {{saved.tenant(), saved.has_share() ? std::optional(saved.share()) : std::nullopt},
          saved.administrator(),
          saved.has_uid() ? std::optional(saved.uid()) : std::nullopt,
          static_cast<pid_t>(saved.pid()),
          saved.address(),
          {saved.groups().begin(), saved.groups().end()},
          saved.credential()};
}

Caller LocalCaller(int connection, const Config& config) {
  const ucred peer = CredentialsOf(connection);
  std::vector<gid_t> groups = OtherGroupsOfPeer(connection);
  groups.push_back(peer.gid);
  const bool administrator = peer.uid == 0 || peer.uid == geteuid() ||
                             std::ranges::contains(groups, FindGroup(config.admin_group));
  return {{UserName(peer.uid)}, administrator, peer.uid, peer.pid, "", std::move(groups)};
}

Caller PodCaller(int connection, const wire::PodShare& share) {
  const ucred peer = CredentialsOf(connection);
  return {{share.pod_namespace(), share}, false, peer.uid, peer.pid};
}

absl::StatusOr<Caller> IfServed(Caller local) {
  if (geteuid() == 0 || local.uid == geteuid() || local.uid == 0U) return local;
  return Refused(local.Describe(),
                 absl::PermissionDeniedError("this daemon serves only the user who started it"));
}

absl::Status Serve(const absl::StatusOr<Caller>& caller, const Handler& handler) {
  return caller.ok() ? ServeWithinLimit(*caller, handler) : caller.status();
}

grpc::Status Serve(const Identify& identify, const grpc::ServerContext& context,
                   const Handler& handler) {
  return ToGrpc(Serve(identify(context), handler));
}

}  // namespace clutch::daemon

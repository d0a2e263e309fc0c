#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "daemon/config/handover.pb.h"
#include "daemon/config/settings.h"

namespace grpc {
class ServerContext;
class Status;
}  // namespace grpc

namespace clutch::daemon {

struct Caller : Account {
  bool administrator = false;
  // A local caller has these; a remote one, an address and its credential's id.
  std::optional<uid_t> uid;
  pid_t pid = 0;
  std::string address;
  // Of a local caller's process.
  std::vector<gid_t> groups;
  std::string credential;

  bool MaySee(const Account& owner) const {
    return administrator || Sees(owner.tenant, owner.pod());
  }
  std::string Describe() const {
    return tenant +
           (share ? " (pod " + pod()
            : uid ? " (pid " + std::to_string(pid)
                  : " (from " + address) +
           ")";
  }
};

wire::SavedCaller Saved(const Caller& caller);
Caller Restored(const wire::SavedCaller& saved);

// By what the kernel says of the other end of a unix socket.
Caller LocalCaller(int connection, const Config& config);
// On a pod's own socket, where the user id means nothing.
Caller PodCaller(int connection, const wire::PodShare& share);
// A daemon that is not root's serves only its own user.
absl::StatusOr<Caller> IfServed(Caller local);

// Tells who is calling, or why they may not.
using Identify = std::function<absl::StatusOr<Caller>(const grpc::ServerContext&)>;

using Handler = std::function<absl::Status(const Caller&)>;

// Each runs the handler, if the caller is known and within its limit of calls.
absl::Status Serve(const absl::StatusOr<Caller>& caller, const Handler& handler);
grpc::Status Serve(const Identify& identify, const grpc::ServerContext& context,
                   const Handler& handler);

}  // namespace clutch::daemon

#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class ServerContext;
class Status;
}  // namespace grpc

namespace clutch::daemon {

struct Caller {
  std::string tenant;
  bool administrator = false;
  // A local caller has these; a remote one, an address.
  std::optional<uid_t> uid;
  pid_t pid = 0;
  std::string address;

  bool MaySee(const std::string& owner) const { return administrator || tenant == owner; }
  std::string Describe() const {
    return tenant + (uid ? " (pid " + std::to_string(pid) : " (from " + address) + ")";
  }
};

// Tells who is calling, or why they may not.
using Identify = std::function<absl::StatusOr<Caller>(const grpc::ServerContext&)>;

// Runs a handler for an identified caller.
grpc::Status Serve(const Identify& identify, const grpc::ServerContext& context,
                   const std::function<absl::Status(const Caller&)>& handler);

}  // namespace clutch::daemon

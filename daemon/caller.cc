#include "daemon/caller.h"

#include <grpcpp/server_context.h>

#include <map>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "daemon/log.h"
#include "proto/status_macros.h"

namespace clutch::daemon {
namespace {

// Each call holds a thread.
constexpr int kMaxCallsPerTenant = 640;

absl::Status ServeWithinLimit(const Caller& caller,
                              const std::function<absl::Status(const Caller&)>& handler) {
  static std::mutex mutex;
  static std::map<std::string, int> calls;
  const auto count = [&](int change) {
    const std::lock_guard lock(mutex);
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

}  // namespace

grpc::Status Serve(const Identify& identify, const grpc::ServerContext& context,
                   const std::function<absl::Status(const Caller&)>& handler) {
  const absl::StatusOr<Caller> caller = identify(context);
  const absl::Status status = caller.ok() ? ServeWithinLimit(*caller, handler) : caller.status();
  return {static_cast<grpc::StatusCode>(status.code()), Message(status)};
}

}  // namespace clutch::daemon

#include "daemon/rpc/user_endpoints.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server_context.h>
#include <grpcpp/server_posix.h>
#include <sys/stat.h>

#include "absl/strings/strip.h"
#include "daemon/config/log.h"

namespace clutch::daemon {
namespace {

constexpr size_t kMaxConnectedUsers = 1024;
constexpr size_t kMaxConnectionsPerUser = 256;
constexpr std::chrono::seconds kIdleTime{10};

ino_t InodeOf(int fd) {
  struct stat file = {};
  return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

// For reports only: a call can outlive its connection, whose descriptor another then gets.
pid_t ProcessOf(const grpc::ServerContext& context, uid_t uid) {
  int fd = -1;
  if (!absl::SimpleAtoi(absl::StripPrefix(context.peer(), "fd:"), &fd)) return 0;
  const ucred peer = CredentialsOf(fd);
  return peer.uid == uid ? peer.pid : 0;
}

}  // namespace

void UserEndpoints::User::ForgetClosed() {
  std::erase_if(connections, [](Connection known) { return InodeOf(known.fd) != known.inode; });
}

void UserEndpoints::Add(Fd connection) {
  const Caller caller = core_.CallerOn(connection.get());
  const absl::Status admitted = Admit(caller, std::move(connection));
  if (!admitted.ok()) Refused(caller.Describe(), admitted).IgnoreError();
}

absl::Status UserEndpoints::Admit(const Caller& caller, Fd connection) {
  const std::pair key(core_.LimitedAs(*caller.uid), caller.administrator);
  if (!users_.contains(key)) {
    if (users_.size() >= kMaxConnectedUsers)
      return absl::ResourceExhaustedError(
          absl::StrCat(kMaxConnectedUsers, " users can be connected"));
    auto endpoint = NewEndpoint(core_, [caller](const grpc::ServerContext& context) {
      Caller own = caller;
      own.pid = ProcessOf(context, *own.uid);
      return IfServed(std::move(own));
    });
    if (!endpoint->server) return absl::InternalError("cannot start gRPC");
    if (!serving_) endpoint->ReportNotServing();
    users_[key].endpoint = std::move(endpoint);
  }
  User& user = users_[key];
  if (user.connections.size() >= kMaxConnectionsPerUser) user.ForgetClosed();
  if (user.connections.size() >= kMaxConnectionsPerUser)
    return absl::ResourceExhaustedError(
        absl::StrCat("a user can have ", kMaxConnectionsPerUser, " connections"));
  user.connections.push_back({connection.get(), InodeOf(connection.get())});
  user.last_connected = Clock::now();
  grpc::AddInsecureChannelFromFd(user.endpoint->server.get(), connection.Release());
  return absl::OkStatus();
}

void UserEndpoints::StopIdle() {
  for (auto& [key, user] : users_) {
    user.ForgetClosed();
    if (!user.connections.empty()) user.last_connected = Clock::now();
  }
  std::erase_if(users_, [](const auto& entry) {
    return Clock::now() - entry.second.last_connected > kIdleTime;
  });
}

void UserEndpoints::ReportNotServing() {
  serving_ = false;
  for (const auto& [key, user] : users_) user.endpoint->ReportNotServing();
}

}  // namespace clutch::daemon

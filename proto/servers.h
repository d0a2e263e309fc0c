// The daemons that the environment names, and how the ICD and the CLI reach them.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/status_macros.h"

namespace clutch {

// The most that a daemon which is down may cost.
inline constexpr std::chrono::milliseconds kContactTimeout{1800};

bool IsHostAndPort(const std::string& address);

struct Credential {
  std::string key;
  std::string chain;
  std::string authority;
  // Issued by a daemon's own authority, so any address that reaches that daemon will do.
  bool pins_daemon = false;
};

absl::StatusOr<Credential> LoadCredential(const std::string& path);
// The entries of CLUTCH_CREDENTIALS.
std::vector<std::string> CredentialFiles();

class Server {
 public:
  using Channel = std::shared_ptr<grpc::Channel>;
  using Call = std::function<grpc::Status(const Channel&, grpc::ClientContext&)>;

  explicit Server(std::string address) : address_(std::move(address)) {}

  // The entries of CLUTCH_SERVERS; empty if it is not set.
  static std::vector<Server> Configured();
  static Server System();

  const std::string& address() const { return address_; }
  bool local() const { return address_.starts_with("unix:"); }
  std::string socket_path() const;

  // Makes a first call, trying each credential, and returns the channel that worked.
  absl::StatusOr<Channel> Contact(const Call& call);
  // A new connection, with the credential that Contact() found.
  absl::StatusOr<Channel> Connect() const;

 private:
  std::string address_;
  std::optional<Credential> credential_;
};

absl::Status FromGrpc(const grpc::Status& status);
// Call it first. It also silences gRPC unless GRPC_VERBOSITY is set: Clutch reports failures
// itself.
void PrepareGrpc();

}  // namespace clutch

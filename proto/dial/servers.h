// How clutch-link and the CLI reach a daemon with gRPC.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/base/fd.h"
#include "proto/dial/addresses.h"
#include "proto/dial/credential.h"

namespace clutch {

// The words by which an error names a clock as its cause.
inline constexpr char kClockMayBeOff[] = "its clock may be off";

class Server {
 public:
  using Channel = std::shared_ptr<grpc::Channel>;
  using Call = std::function<grpc::Status(const Channel&, grpc::ClientContext&)>;

  explicit Server(std::string address, std::optional<Credential> credential = {})
      : address_(std::move(address)), credential_(std::move(credential)) {}

  // Those of ConfiguredAddresses().
  static std::vector<Server> Configured();
  static Server System() { return Server(SystemAddress()); }

  const std::string& address() const { return address_; }
  bool local() const { return IsLocal(address_); }
  // The one that Contact() found.
  const std::optional<Credential>& credential() const { return credential_; }

  // A local one's next channel takes this connection, in place of a new one.
  void UseConnection(Fd connection) { connection_ = std::make_shared<Fd>(std::move(connection)); }
  // In place of those that are configured.
  void UseCredentialFile(std::string path) { credential_files_ = {std::move(path)}; }
  // Makes a first call, trying each credential, and returns the channel that worked. A daemon that
  // accepts the connection has `answer_time`. One that does not is soon given up, and later if it
  // is the `only` one.
  absl::StatusOr<Channel> Contact(const Call& call, std::chrono::seconds answer_time, bool only);
  // A new connection, which fails if it is not made in time.
  absl::StatusOr<Channel> Connect(std::chrono::milliseconds connect_time = kOpeningTimeout) const;

 private:
  absl::StatusOr<Channel> Attempt(const Call& call, std::chrono::seconds answer_time,
                                  bool only) const;
  absl::StatusOr<Channel> CallOnce(const Call& call, std::chrono::seconds answer_time,
                                   bool only) const;
  // Why the credential does not fit the server's certificate, if it does not.
  absl::Status CheckCertificate(const std::string& credential_path) const;

  std::string address_;
  std::optional<Credential> credential_;
  std::vector<std::string> credential_files_;
  std::shared_ptr<Fd> connection_;
};

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);
// Call it first. It also silences gRPC unless GRPC_VERBOSITY is set: Clutch reports failures
// itself.
void PrepareGrpc();

}  // namespace clutch

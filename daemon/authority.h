// Who may connect over TLS: the daemon's own authority or the operator's, and their revocations.
#pragma once

#include "daemon/caller.h"
#include "daemon/certificates.h"
#include "daemon/config.h"
#include "daemon/state_folder.h"
#include "proto/state.pb.h"

namespace clutch::daemon {

class Authority {
 public:
  struct ServerIdentity {
    std::string key;
    std::string certificate;
    std::string client_authority;
  };

  static absl::StatusOr<std::unique_ptr<Authority>> Open(const StateFolder& state,
                                                         const Config& config);
  Authority(std::filesystem::path folder, const Config& config)
      : folder_(std::move(folder)), config_(config) {}

  absl::StatusOr<ServerIdentity> Identity();
  // Returns the credential's PEM file.
  absl::StatusOr<std::string> Grant(const std::string& name, bool administrator,
                                    std::chrono::seconds lifetime);
  absl::Status Revoke(const std::string& name);
  // For a certificate whose chain TLS has verified.
  absl::StatusOr<Caller> Recognize(const std::string& certificate_pem) const;

 private:
  bool is_operators() const { return !config_.tls_key.empty(); }
  absl::Status LoadOrCreateOwn();
  // The change takes effect only once it is on disk.
  absl::Status Save(wire::CredentialRecords records);

  const std::filesystem::path folder_;
  const Config config_;
  mutable std::mutex mutex_;
  wire::CredentialRecords records_;
  Issued own_;
};

}  // namespace clutch::daemon

// Who may connect over TLS: the daemon's own authority or the operator's, and their revocations.
#pragma once

#include "daemon/auth/caller.h"
#include "daemon/auth/certificates.h"
#include "daemon/auth/state.pb.h"
#include "daemon/config/config.h"
#include "daemon/config/state_folder.h"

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
  absl::Status LoadOrCreateOwn() REQUIRES_LOCK(mutex_);
  // The change takes effect only once it is on disk.
  absl::Status Save(wire::CredentialRecords records) REQUIRES_LOCK(mutex_);

  const std::filesystem::path folder_;
  const Config config_;
  mutable Mutex mutex_;
  wire::CredentialRecords records_ ABSL_GUARDED_BY(mutex_);
  Issued own_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

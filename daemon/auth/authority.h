// Who may connect over TLS: the daemon's own authority or the operator's, and their revocations.
#pragma once

#include "daemon/auth/caller.h"
#include "daemon/auth/certificates.h"
#include "daemon/auth/state.pb.h"
#include "daemon/config/config.h"
#include "daemon/config/state_folder.h"
#include "daemon/records/records.h"

namespace clutch::daemon {

class Authority {
 public:
  struct ServerIdentity {
    std::string key;
    std::string certificate;
    std::string client_authority;
  };

  // With a revocation that the last daemon could not save.
  static absl::StatusOr<std::unique_ptr<Authority>> Open(const StateFolder& state,
                                                         const Config& config, Records& history,
                                                         const wire::Handover& inherited);
  // None if they cannot be read.
  static std::optional<std::set<std::string>> GrantedNames(const std::filesystem::path& state);
  Authority(std::filesystem::path folder, const Config& config, Records& history)
      : folder_(std::move(folder)), config_(config), history_(history) {}

  absl::StatusOr<ServerIdentity> Identity();
  // It takes effect only once it is on disk.
  absl::StatusOr<wire::GrantReply> Grant(const std::string& name, bool administrator,
                                         std::chrono::seconds lifetime);
  // All of the name's credentials, or the one whose id begins so, and then returns its whole id.
  // This takes effect at once, and Save() writes it.
  absl::StatusOr<std::string> Revoke(const std::string& name, const std::optional<std::string>& id);
  // Does nothing if all is saved.
  absl::Status Save();
  // Nothing changes after this.
  void Bequeath(wire::Handover& to);
  // Under an operator's authority, those that have been seen.
  absl::StatusOr<wire::GrantList> List() const;
  // For a certificate whose chain TLS has verified.
  absl::StatusOr<Caller> Recognize(const std::string& certificate_pem,
                                   const std::string& address) const;

 private:
  bool is_operators() const { return !config_.tls_key.empty(); }
  absl::Status LoadOrCreateOwn() REQUIRES_LOCK(mutex_);
  absl::Status Write(const wire::CredentialRecords& records) REQUIRES_LOCK(mutex_);
  absl::StatusOr<std::string> FindId(const std::string& name, const std::string& beginning) const;
  bool IsRevokedAlone(const std::string& name, const std::string& id) const REQUIRES_LOCK(mutex_);

  const std::filesystem::path folder_;
  const Config config_;
  Records& history_;
  mutable Mutex mutex_;
  wire::CredentialRecords records_ ABSL_GUARDED_BY(mutex_);
  bool saved_ ABSL_GUARDED_BY(mutex_) = true;
  Issued own_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

#include "daemon/auth/authority.h"

#include <google/protobuf/util/json_util.h>

#include <random>

#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::seconds kAuthorityLifetime = std::chrono::years(50);
constexpr char kRecordsFile[] = "credentials.json";
constexpr char kAuthorityFile[] = "authority.pem";

}  // namespace

absl::StatusOr<std::unique_ptr<Authority>> Authority::Open(const StateFolder& state,
                                                           const Config& config) {
  auto authority = std::make_unique<Authority>(state.path(), config);
  const std::filesystem::path path = state.path() / kRecordsFile;
  const absl::StatusOr<std::string> json = ReadFile(path);
  if (absl::IsNotFound(json.status())) return authority;
  RETURN_IF_ERROR(json.status());
  const MutexLock lock(authority->mutex_);
  const auto parsed = google::protobuf::util::JsonStringToMessage(*json, &authority->records_);
  if (!parsed.ok())
    return absl::DataLossError(absl::StrCat(path.string(), " is damaged: ", parsed.ToString()));
  return authority;
}

absl::Status Authority::LoadOrCreateOwn() {
  if (own_.key) return absl::OkStatus();
  const std::filesystem::path path = folder_ / kAuthorityFile;
  const absl::StatusOr<std::string> pem = ReadFile(path);
  if (absl::IsNotFound(pem.status())) {
    const std::string name =
        absl::StrCat(kAuthorityPrefix, absl::Hex(std::random_device()(), absl::kZeroPad8));
    ASSIGN_OR_RETURN(const Issued made,
                     Issue(Purpose::kAuthority, name, kAuthorityLifetime, nullptr));
    RETURN_IF_ERROR(WriteFileAtomically(path, ToPem(made.key) + ToPem(made.certificate), 0600));
    own_ = made;
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(pem.status());
  const std::vector<Certificate> certificates = ParseCertificates(*pem);
  const PrivateKey key = ParsePrivateKey(*pem);
  if (!key || certificates.empty()) {
    return absl::DataLossError(
        path.string() + " is damaged; restore it, or remove it and grant every credential again");
  }
  own_ = {key, certificates.front()};
  return absl::OkStatus();
}

absl::StatusOr<Authority::ServerIdentity> Authority::Identity() {
  const MutexLock lock(mutex_);
  ServerIdentity identity;
  if (!is_operators()) {
    RETURN_IF_ERROR(LoadOrCreateOwn());
    ASSIGN_OR_RETURN(const Issued server,
                     Issue(Purpose::kServer, kPinnedServerName, kAuthorityLifetime, &own_));
    return ServerIdentity{ToPem(server.key), ToPem(server.certificate), ToPem(own_.certificate)};
  }
  ASSIGN_OR_RETURN(identity.key, ReadFile(config_.tls_key));
  ASSIGN_OR_RETURN(identity.certificate, ReadFile(config_.tls_certificate));
  ASSIGN_OR_RETURN(identity.client_authority, ReadFile(config_.tls_client_authority));
  const std::vector<Certificate> chain = ParseCertificates(identity.certificate);
  const PrivateKey key = ParsePrivateKey(identity.key);
  if (chain.empty() || !key || X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return absl::InvalidArgumentError(
        "tls.key must be the key of tls.certificate, both in PEM and with no password");
  }
  if (ParseCertificates(identity.client_authority).empty()) {
    return absl::InvalidArgumentError("tls.client_authority has no certificate in PEM");
  }
  return identity;
}

absl::Status Authority::Save(wire::CredentialRecords records) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(records, &json, options).ok()) {
    return absl::InternalError("cannot encode the credential records");
  }
  RETURN_IF_ERROR(WriteFileAtomically(folder_ / kRecordsFile, json, 0600));
  records_ = std::move(records);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Authority::Grant(const std::string& name, bool administrator,
                                             std::chrono::seconds lifetime) {
  RETURN_IF_ERROR(CheckTenantName(name));
  if (is_operators()) {
    return absl::FailedPreconditionError(
        "this daemon trusts the operator's authority ([tls]), which issues its credentials");
  }
  if (lifetime.count() <= 0 || lifetime > kAuthorityLifetime)
    return absl::InvalidArgumentError("a lifetime must be from 1s to 50 years");
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(LoadOrCreateOwn());
  ASSIGN_OR_RETURN(const Issued client, Issue(Purpose::kClient, name, lifetime, &own_));
  wire::CredentialRecords records = records_;
  wire::CredentialRecords::Grant& grant = *records.add_grants();
  grant.set_name(name);
  grant.set_serial(SerialOf(client.certificate));
  grant.set_administrator(administrator);
  grant.set_expires(ValidUntil(client.certificate));
  RETURN_IF_ERROR(Save(std::move(records)));
  return ToPem(client.key) + ToPem(client.certificate) + ToPem(own_.certificate);
}

absl::Status Authority::Revoke(const std::string& name) {
  RETURN_IF_ERROR(CheckTenantName(name));
  const MutexLock lock(mutex_);
  wire::CredentialRecords records = records_;
  auto& grants = *records.mutable_grants();
  const auto removed = std::remove_if(grants.begin(), grants.end(),
                                      [&](const auto& grant) { return grant.name() == name; });
  if (removed == grants.end() && !is_operators())
    return absl::NotFoundError("no credential is granted to " + name);
  grants.erase(removed, grants.end());
  if (is_operators()) (*records.mutable_revoked())[name] = std::time(nullptr);
  return Save(std::move(records));
}

absl::StatusOr<Caller> Authority::Recognize(const std::string& certificate_pem) const {
  const std::vector<Certificate> chain = ParseCertificates(certificate_pem);
  if (chain.empty()) return absl::UnauthenticatedError("the credential is missing");
  const Certificate& certificate = chain.front();
  Caller caller = {.tenant = CommonName(certificate)};
  if (!CheckTenantName(caller.tenant).ok())
    return absl::UnauthenticatedError("the credential's common name is not a tenant's name");
  const auto refusal = [&](const char* why) {
    return absl::UnauthenticatedError(absl::StrCat("the credential of ", caller.tenant, why));
  };
  // A connection can outlast its certificate.
  if (ValidUntil(certificate) <= std::time(nullptr)) return refusal(" has expired");
  const MutexLock lock(mutex_);
  if (is_operators()) {
    const auto revoked = records_.revoked().find(caller.tenant);
    if (revoked != records_.revoked().end() && ValidFrom(certificate) <= revoked->second)
      return refusal(" was revoked");
    return caller;
  }
  const auto grant = std::ranges::find(records_.grants(), SerialOf(certificate),
                                       &wire::CredentialRecords::Grant::serial);
  if (grant == records_.grants().end()) return refusal(" was revoked");
  caller.administrator = grant->administrator();
  return caller;
}

}  // namespace clutch::daemon

#include "daemon/auth/authority.h"

#include <google/protobuf/util/json_util.h>

#include <random>

#include "absl/strings/ascii.h"
#include "proto/base/dates.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/protocol.h"

namespace clutch::daemon {
namespace {

constexpr std::chrono::seconds kAuthorityLifetime = std::chrono::years(50);
constexpr char kRecordsFile[] = "credentials.json";
constexpr char kAuthorityFile[] = "authority.pem";

absl::StatusOr<wire::CredentialRecords> ReadRecords(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kRecordsFile;
  wire::CredentialRecords records;
  const absl::StatusOr<std::string> json = ReadFile(path);
  if (absl::IsNotFound(json.status())) return records;
  RETURN_IF_ERROR(json.status());
  const auto parsed = google::protobuf::util::JsonStringToMessage(*json, &records);
  if (!parsed.ok())
    return absl::DataLossError(absl::StrCat(path.string(), " is damaged: ", parsed.ToString()));
  return records;
}

wire::GrantSummary SummaryOf(const std::string& name, const std::string& id, std::time_t expires) {
  wire::GrantSummary summary;
  summary.set_name(name);
  summary.set_id(id);
  summary.set_expires_at(Timestamp(absl::FromTimeT(expires)));
  return summary;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Authority>> Authority::Open(const StateFolder& state,
                                                           const Config& config, Records& history,
                                                           const wire::Handover& inherited) {
  auto authority = std::make_unique<Authority>(state.path(), config, history);
  const MutexLock lock(authority->mutex_);
  authority->saved_ = !inherited.has_unsaved_credentials() ||
                      !authority->records_.ParseFromString(inherited.unsaved_credentials());
  if (authority->saved_) {
    ASSIGN_OR_RETURN(authority->records_, ReadRecords(state.path()));
  }
  return authority;
}

std::optional<std::set<std::string>> Authority::GrantedNames(const std::filesystem::path& state) {
  const absl::StatusOr<wire::CredentialRecords> records = ReadRecords(state);
  if (!records.ok()) return std::nullopt;
  std::set<std::string> names;
  for (const wire::CredentialRecords::Grant& grant : records->grants()) names.insert(grant.name());
  return names;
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

absl::Status Authority::Write(const wire::CredentialRecords& records) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(records, &json, options).ok()) {
    return absl::InternalError("cannot encode the credential records");
  }
  RETURN_IF_ERROR(WriteFileAtomically(folder_ / kRecordsFile, json, 0600));
  saved_ = true;
  return absl::OkStatus();
}

absl::Status Authority::Save() {
  const MutexLock lock(mutex_);
  return saved_ ? absl::OkStatus() : Write(records_);
}

void Authority::Bequeath(wire::Handover& to) {
  MutexLock lock(mutex_);
  if (!saved_) to.set_unsaved_credentials(records_.SerializeAsString());
  lock.release();
}

absl::StatusOr<wire::GrantReply> Authority::Grant(const std::string& name, bool administrator,
                                                  std::chrono::seconds lifetime) {
  RETURN_IF_ERROR(CheckTenantName(name));
  if (absl::StripAsciiWhitespace(name) != name)
    return absl::InvalidArgumentError("a name cannot begin or end with a space");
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
  RETURN_IF_ERROR(Write(records));
  records_ = records;
  wire::GrantReply reply;
  reply.set_pem(ToPem(client.key) + ToPem(client.certificate) + ToPem(own_.certificate));
  reply.set_id(grant.serial());
  return reply;
}

bool Authority::IsRevokedAlone(const std::string& name, const std::string& id) const {
  return std::ranges::any_of(records_.revoked_alone(), [&](const auto& grant) {
    return grant.name() == name && grant.serial() == id;
  });
}

absl::StatusOr<wire::GrantList> Authority::List() const {
  ASSIGN_OR_RETURN(const auto uses, history_.Uses());
  wire::GrantList list;
  const MutexLock lock(mutex_);
  if (is_operators()) {
    for (const auto& [key, use] : uses) {
      const auto revoked = records_.revoked().find(use.name());
      if (!IsRevokedAlone(use.name(), use.id()) &&
          (revoked == records_.revoked().end() ||
           ParseTimestamp(use.last_used_at()) > absl::FromTimeT(revoked->second)))
        *list.add_grants() = use;
    }
    return list;
  }
  for (const wire::CredentialRecords::Grant& grant : records_.grants()) {
    const auto use = uses.find({grant.name(), grant.serial()});
    (*list.add_grants() =
         use != uses.end() ? use->second : SummaryOf(grant.name(), grant.serial(), grant.expires()))
        .set_administrator(grant.administrator());
  }
  return list;
}

absl::StatusOr<std::string> Authority::FindId(const std::string& name,
                                              const std::string& beginning) const {
  ASSIGN_OR_RETURN(const wire::GrantList list, List());
  std::vector<std::string> found;
  for (const wire::GrantSummary& grant : list.grants()) {
    if (grant.name() != name || beginning.empty()) continue;
    if (grant.id() == Folded(beginning)) return grant.id();
    if (grant.id().starts_with(Folded(beginning))) found.push_back(grant.id());
  }
  if (found.size() == 1) return found.front();
  if (found.empty())
    return absl::NotFoundError(name + " has no credential with that id; see `clutch grants`");
  return absl::InvalidArgumentError("several of its credentials' ids begin so; give more of it");
}

absl::StatusOr<std::string> Authority::Revoke(const std::string& name,
                                              const std::optional<std::string>& id) {
  RETURN_IF_ERROR(CheckTenantName(name));
  ASSIGN_OR_RETURN(std::string serial, id ? FindId(name, *id) : "");
  const MutexLock lock(mutex_);
  auto& grants = *records_.mutable_grants();
  const auto removed = std::remove_if(grants.begin(), grants.end(), [&](const auto& grant) {
    return grant.name() == name && (!id || grant.serial() == serial);
  });
  if (removed == grants.end() && !is_operators())
    return absl::NotFoundError("no credential is granted to " + name);
  grants.erase(removed, grants.end());
  if (is_operators() && id) {
    wire::CredentialRecords::Grant& revoked = *records_.add_revoked_alone();
    revoked.set_name(name);
    revoked.set_serial(serial);
  } else if (is_operators()) {
    (*records_.mutable_revoked())[name] = std::time(nullptr);
  }
  saved_ = false;
  return serial;
}

absl::StatusOr<Caller> Authority::Recognize(const std::string& certificate_pem,
                                            const std::string& address) const {
  const std::vector<Certificate> chain = ParseCertificates(certificate_pem);
  if (chain.empty()) return absl::UnauthenticatedError("the credential is missing");
  const Certificate& certificate = chain.front();
  Caller caller = {{CommonName(certificate)}};
  caller.address = address;
  caller.credential = SerialOf(certificate);
  if (!CheckTenantName(caller.tenant).ok())
    return absl::UnauthenticatedError("the credential's common name is not a tenant's name");
  const auto refusal = [&](const std::string& why) {
    return absl::UnauthenticatedError(absl::StrCat("the credential of ", caller.tenant, why));
  };
  // A connection can outlast its certificate.
  if (ValidUntil(certificate) <= std::time(nullptr))
    return refusal(" has expired, by the daemon's clock: " + FormatDateWithZone(absl::Now()));
  const MutexLock lock(mutex_);
  if (is_operators()) {
    const auto revoked = records_.revoked().find(caller.tenant);
    if ((revoked != records_.revoked().end() && ValidFrom(certificate) <= revoked->second) ||
        IsRevokedAlone(caller.tenant, caller.credential))
      return refusal(" was revoked");
  } else {
    const auto grant = std::ranges::find(records_.grants(), caller.credential,
                                         &wire::CredentialRecords::Grant::serial);
    if (grant == records_.grants().end()) return refusal(" was revoked");
    caller.administrator = grant->administrator();
  }
  wire::GrantSummary use = SummaryOf(caller.tenant, caller.credential, ValidUntil(certificate));
  use.set_last_used_at(Timestamp(absl::Now()));
  use.set_last_used_from(address.substr(0, address.rfind(':')));
  history_.NoteUse(std::move(use));
  return caller;
}

}  // namespace clutch::daemon

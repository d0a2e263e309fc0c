#include "proto/dial/credential.h"

#include "proto/base/dates.h"
#include "proto/base/files.h"
#include "proto/dial/pem.h"
#include "proto/protocol.h"
#include "re2/re2.h"

namespace clutch {

absl::StatusOr<Credential> LoadCredential(const std::string& path) {
  const absl::StatusOr<std::string> pem = ReadFile(path, size_t{1} << 20);
  if (!pem.ok()) {
    return absl::UnauthenticatedError("cannot read the credential " + Message(pem.status()));
  }
  const PrivateKey key = ParsePrivateKey(*pem);
  Credential credential;
  Certificate own;
  for (const Certificate& certificate : ParseCertificates(*pem)) {
    if (key && EVP_PKEY_eq(X509_get0_pubkey(certificate.get()), key.get()) == 1) {
      own = certificate;
      credential.chain.insert(0, ToPem(certificate));
    } else {
      credential.pins_daemon |= CommonName(certificate).starts_with(kAuthorityPrefix);
      credential.authority += ToPem(certificate);
      if (X509_self_signed(certificate.get(), 0) != 1) credential.chain += ToPem(certificate);
    }
  }
  if (!own || credential.authority.empty()) {
    return absl::UnauthenticatedError(absl::StrCat(
        path, " is not a credential: it needs a private key, its certificate and the authority's"));
  }
  if (ValidUntil(own) <= std::time(nullptr)) {
    return absl::UnauthenticatedError(absl::StrCat(
        "the credential ", path, " expired on ",
        FormatDateWithZone(absl::FromTimeT(ValidUntil(own))), ", and this machine's clock says ",
        FormatDateWithZone(absl::Now()), "; if that is right, make a new one with `clutch grant`"));
  }
  credential.key = ToPem(key);
  return credential;
}

absl::Time ExpiryOf(const Credential& credential) {
  return absl::FromTimeT(ValidUntil(ParseCertificates(credential.chain).front()));
}

std::string WithAddress(const std::string& pem, const std::string& address) {
  return address.empty() ? pem : absl::StrCat(pem, "Server: ", address, "\n");
}

std::string AddressIn(const std::string& file_content) {
  std::string address;
  RE2::PartialMatch(file_content, R"((?mi)^\s*Server:[ \t]*(\S+))", &address);
  return address;
}

}  // namespace clutch

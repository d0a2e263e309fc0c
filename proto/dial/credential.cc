#include "proto/dial/credential.h"

#include "absl/time/time.h"
#include "proto/base/files.h"
#include "proto/dial/pem.h"
#include "proto/protocol.h"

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
        absl::FormatTime("%F %R UTC", absl::FromTimeT(ValidUntil(own)), absl::UTCTimeZone()),
        "; make a new one with `clutch grant`"));
  }
  credential.key = ToPem(key);
  return credential;
}

}  // namespace clutch

#include "daemon/auth/certificates.h"

#include <openssl/ec.h>
#include <openssl/x509v3.h>

#include "absl/strings/escaping.h"

namespace clutch::daemon {
namespace {

// Allows for a client whose clock is behind.
constexpr int kBackdatedSeconds = 24 * 3600;

bool Extend(X509* certificate, X509* issuer, int kind, const std::string& value) {
  X509V3_CTX context;
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
      X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
  return extension && X509_add_ext(certificate, extension.get(), -1);
}

}  // namespace

absl::StatusOr<Issued> Issue(Purpose purpose, const std::string& name,
                             std::chrono::seconds lifetime, const Issued* issuer) {
  Issued issued = {{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free},
                   {X509_new(), X509_free}};
  if (issuer == nullptr) issuer = &issued;
  X509* certificate = issued.certificate.get();
  const auto extend = [&](int kind, const std::string& value) {
    return Extend(certificate, issuer->certificate.get(), kind, value);
  };
  const std::unique_ptr<BIGNUM, decltype(&BN_free)> serial(BN_new(), BN_free);
  const bool is_authority = purpose == Purpose::kAuthority;
  const bool made =
      issued.key && certificate != nullptr && serial &&
      X509_set_version(certificate, X509_VERSION_3) &&
      BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
      X509_gmtime_adj(X509_getm_notBefore(certificate), -kBackdatedSeconds) != nullptr &&
      X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime.count()) != nullptr &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) &&
      X509_set_pubkey(certificate, issued.key.get()) &&
      extend(NID_subject_key_identifier, "hash") && extend(NID_authority_key_identifier, "keyid") &&
      extend(NID_basic_constraints,
             is_authority ? "critical,CA:TRUE,pathlen:0" : "critical,CA:FALSE") &&
      extend(NID_key_usage, is_authority ? "critical,keyCertSign" : "critical,digitalSignature") &&
      (is_authority ||
       extend(NID_ext_key_usage, purpose == Purpose::kServer ? "serverAuth" : "clientAuth")) &&
      (purpose != Purpose::kServer || extend(NID_subject_alt_name, "DNS:" + name)) &&
      X509_sign(certificate, issuer->key.get(), EVP_sha256());
  if (!made) return absl::InternalError("OpenSSL could not make a certificate");
  return issued;
}

std::string SerialOf(const Certificate& certificate) {
  const ASN1_INTEGER* serial = X509_get0_serialNumber(certificate.get());
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(serial->data), static_cast<size_t>(serial->length)});
}

}  // namespace clutch::daemon

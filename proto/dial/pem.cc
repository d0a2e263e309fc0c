#include "proto/dial/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

namespace clutch {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

template <typename Write>
std::string Written(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()), BIO_free);
  write(bio.get());
  char* data = nullptr;
  const size_t size = BIO_get_mem_data(bio.get(), &data);
  return {data, size};
}

// Without it, OpenSSL would prompt on the application's terminal.
int NoPassword(char*, int, int, void*) { return -1; }

std::time_t ToTime(const ASN1_TIME* time) {
  std::tm parts = {};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

}  // namespace

std::vector<Certificate> ParseCertificates(const std::string& pem) {
  const Bio bio = Reading(pem);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(bio.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(certificate, X509_free);
  }
  ERR_clear_error();
  return certificates;
}

PrivateKey ParsePrivateKey(const std::string& pem) {
  EVP_PKEY* key = PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, NoPassword, nullptr);
  ERR_clear_error();
  return {key, EVP_PKEY_free};
}

std::string ToPem(const Certificate& certificate) {
  return Written([&](BIO* bio) { PEM_write_bio_X509(bio, certificate.get()); });
}

std::string ToPem(const PrivateKey& key) {
  return Written([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

std::string CommonName(const Certificate& certificate) {
  const X509_NAME* subject = X509_get_subject_name(certificate.get());
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (index < 0) return "";
  unsigned char* text = nullptr;
  const int size =
      ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  if (size < 0) return "";
  std::string name(reinterpret_cast<char*>(text), size);
  OPENSSL_free(text);
  return name;
}

std::time_t ValidFrom(const Certificate& certificate) {
  return ToTime(X509_get0_notBefore(certificate.get()));
}

std::time_t ValidUntil(const Certificate& certificate) {
  return ToTime(X509_get0_notAfter(certificate.get()));
}

}  // namespace clutch

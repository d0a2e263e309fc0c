// Certificates and keys in PEM files.
#pragma once

#include <openssl/x509.h>

#include <ctime>
#include <memory>
#include <string>
#include <vector>

namespace clutch {

using Certificate = std::shared_ptr<X509>;
using PrivateKey = std::shared_ptr<EVP_PKEY>;

std::vector<Certificate> ParseCertificates(const std::string& pem);
// Null if there is none, or it has a password.
PrivateKey ParsePrivateKey(const std::string& pem);

std::string ToPem(const Certificate& certificate);
std::string ToPem(const PrivateKey& key);

std::string CommonName(const Certificate& certificate);
std::time_t ValidFrom(const Certificate& certificate);
std::time_t ValidUntil(const Certificate& certificate);

}  // namespace clutch

// Finds out what gRPC does not say of a connection, or says only in words, by making another.
// Each probe has a thread of its own, which nobody need wait for.
#pragma once

#include <future>
#include <string>

namespace clutch {

// Whether HOST:PORT accepts a connection.
std::future<bool> ProbeConnection(const std::string& address);
// OpenSSL's verdict on the server's certificate under this authority; X509_V_OK if it shows none.
std::future<int64_t> ProbeCertificate(const std::string& address, const std::string& authority);

}  // namespace clutch

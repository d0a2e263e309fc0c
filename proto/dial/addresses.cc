#include "proto/dial/addresses.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace clutch {
namespace {

std::vector<std::string> ListInEnvironment(const char* name) {
  const char* value = secure_getenv(name);
  std::vector<std::string> entries;
  for (const absl::string_view part :
       absl::StrSplit(value ? value : "", ',', absl::SkipWhitespace())) {
    const std::string entry(absl::StripAsciiWhitespace(part));
    if (!std::ranges::contains(entries, entry)) entries.push_back(entry);
  }
  return entries;
}

}  // namespace

std::vector<std::string> ConfiguredAddresses() { return ListInEnvironment("CLUTCH_SERVERS"); }

std::vector<std::string> CredentialFiles() { return ListInEnvironment("CLUTCH_CREDENTIALS"); }

bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  return colon != std::string::npos && colon != 0 && !absl::StrContains(address, '/') &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX;
}

}  // namespace clutch

#include "proto/dial/addresses.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace clutch {
namespace {

std::vector<std::string> ListInEnvironment(const char* name, const char* separators = ",") {
  const char* value = secure_getenv(name);
  std::vector<std::string> entries;
  for (const absl::string_view part :
       absl::StrSplit(value ? value : "", absl::ByAnyChar(separators), absl::SkipWhitespace())) {
    const std::string entry(absl::StripAsciiWhitespace(part));
    if (!std::ranges::contains(entries, entry)) entries.push_back(entry);
  }
  return entries;
}

}  // namespace

std::vector<std::string> ConfiguredAddresses() { return ListInEnvironment("CLUTCH_SERVERS"); }

std::vector<std::string> AddressesForMoves() {
  const std::vector<std::string> own = ConfiguredAddresses();
  const std::vector<std::string> given = ListInEnvironment(kOtherServersVariable);
  return own.size() == 1 && std::ranges::contains(given, own.front()) ? given : own;
}

std::vector<std::string> CredentialFiles() { return ListInEnvironment("CLUTCH_CREDENTIALS"); }

absl::StatusOr<DeviceChoice> ConfiguredDevices() {
  const std::vector<std::string> entries = ListInEnvironment("CLUTCH_DEVICES", ", ");
  const auto says = [&](const char* word) {
    return entries.size() == 1 && absl::EqualsIgnoreCase(entries.front(), word);
  };
  DeviceChoice choice = {.any = says("any")};
  if (choice.any || says("all")) return choice;
  for (const std::string& entry : entries) {
    uint64_t id = 0;
    if (!absl::SimpleAtoi(entry, &id) || id == 0) {
      return absl::InvalidArgumentError(
          "\"" + entry.substr(0, 40) +
          "\" names no device: give ids from `clutch devices`, which begin at 1, or \"any\" alone");
    }
    if (!std::ranges::contains(choice.ids, id)) choice.ids.push_back(id);
  }
  return choice;
}

bool IsHostAndPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  return colon != std::string::npos && colon != 0 && !absl::StrContains(address, '/') &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= UINT16_MAX;
}

}  // namespace clutch

#include "proto/dial/addresses.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "proto/base/files.h"
#include "re2/re2.h"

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

std::vector<std::string> RememberedAddresses() {
  std::vector<std::string> addresses;
  const std::filesystem::path folder = RememberedCredential("").parent_path();
  std::error_code error;
  // With no home, it would be wherever the program happens to run.
  if (folder.is_relative()) return addresses;
  for (std::filesystem::directory_iterator file(folder, error), end; file != end;
       file.increment(error)) {
    if (file->path().extension() == ".pem" && IsHostAndPort(file->path().stem()))
      addresses.push_back(file->path().stem());
  }
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

std::filesystem::path RememberedCredential(const std::string& address) {
  return UserFolder("XDG_CONFIG_HOME", ".config") / "clutch/servers" / (address + ".pem");
}

bool ExpectsSystemDaemon() {
  const std::string signs[] = {std::filesystem::path(kSystemSocket).parent_path(),
                               "/lib/systemd/system/clutchd.service",
                               "/etc/systemd/system/clutchd.service"};
  return std::ranges::any_of(
      signs, [](const std::string& path) { return access(path.c_str(), F_OK) == 0; });
}

std::vector<std::string> ConfiguredAddresses() {
  std::vector<std::string> addresses = ListInEnvironment("CLUTCH_SERVERS");
  if (!addresses.empty()) return addresses;
  addresses = RememberedAddresses();
  if (!addresses.empty() && ExpectsSystemDaemon())
    addresses.insert(addresses.begin(), SystemAddress());
  return addresses;
}

std::vector<std::string> AddressesForMoves() {
  const std::vector<std::string> own = ConfiguredAddresses();
  const std::vector<std::string> given = ListInEnvironment(kOtherServersVariable);
  return own.size() == 1 && std::ranges::contains(given, own.front()) ? given : own;
}

std::vector<std::string> CredentialFiles() { return ListInEnvironment("CLUTCH_CREDENTIALS"); }

std::vector<std::string> CredentialFilesFor(const std::string& address) {
  std::vector<std::string> files = CredentialFiles();
  if (!files.empty()) return files;
  const std::vector<std::string> remembered = RememberedAddresses();
  for (const std::string& other : remembered) {
    if (other == address || !std::ranges::contains(remembered, address))
      files.push_back(RememberedCredential(other));
  }
  return files;
}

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

absl::Status CheckRemoteAddress(const std::string& address) {
  if (IsHostAndPort(address) && !IsLocal(address) &&
      RE2::FullMatch(address, R"([\w.:%\[\]-]{1,240})"))
    return absl::OkStatus();
  return absl::InvalidArgumentError('"' + address.substr(0, 80) + "\" is not HOST:PORT");
}

}  // namespace clutch

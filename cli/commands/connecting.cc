// Remembers and forgets this user's servers.
#include "absl/strings/ascii.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/dates.h"
#include "proto/base/files.h"
#include "proto/base/text.h"

namespace clutch::cli {
namespace {

absl::Status Remember(const std::filesystem::path& copy, const std::string& content) {
  if (copy.is_relative()) return absl::FailedPreconditionError("HOME is not set");
  std::error_code error;
  if (std::filesystem::create_directories(copy.parent_path(), error))
    std::filesystem::permissions(copy.parent_path(), std::filesystem::perms::owner_all, error);
  const absl::Status written = WriteFileAtomically(copy, content, 0600);
  return written.ok()
             ? written
             : absl::UnknownError(error ? copy.parent_path().string() + ": " + error.message()
                                        : Message(written));
}

}  // namespace

absl::Status Connect(const std::string& file, std::string address, bool json) {
  ASSIGN_OR_RETURN(const Credential credential, LoadCredential(file));
  ASSIGN_OR_RETURN(const std::string content, ReadFile(file));
  absl::StripAsciiWhitespace(&address);
  if (address.empty()) address = AddressIn(content);
  if (address.empty())
    return absl::InvalidArgumentError(file + " does not name its server: give HOST:PORT after it");
  RETURN_IF_ERROR(CheckRemoteAddress(address));
  Server server(address);
  server.UseCredentialFile(file);
  ASSIGN_OR_RETURN(const AdminClient daemon, Contact(std::move(server)));
  const std::filesystem::path copy = RememberedCredential(address);
  RETURN_IF_ERROR(Remember(copy, content));

  wire::FileReport report;
  report.set_file(Printable(copy.string(), 4096));
  report.set_name(daemon.devices.tenant());
  report.set_server(address);
  PrintReport(
      report,
      absl::StrCat("Connected to ", address, " as ", report.name(), ", until ",
                   FormatDate(ExpiryOf(credential)), ". Devices: ", daemon.devices.devices_size(),
                   ".\nThe credential is copied to ", copy.string(), "."),
      json);
  for (const char* variable : {"CLUTCH_SERVERS", "CLUTCH_CREDENTIALS"}) {
    if (const char* value = getenv(variable); value != nullptr && *value != 0)
      PrintLine("clutch", absl::StrCat(variable, " is set, and wins for as long as it is"));
  }
  return absl::OkStatus();
}

absl::Status Disconnect(const std::string& address, bool json) {
  RETURN_IF_ERROR(CheckRemoteAddress(address));
  const std::filesystem::path copy = RememberedCredential(address);
  if (unlink(copy.c_str()) != 0)
    return errno == ENOENT ? absl::NotFoundError(address + " is not remembered")
                           : SystemError(copy.string());
  wire::FileReport report;
  report.set_file(Printable(copy.string(), 4096));
  report.set_server(address);
  PrintReport(report, "Forgot " + address + ", and removed the copy of its credential.", json);
  return absl::OkStatus();
}

}  // namespace clutch::cli

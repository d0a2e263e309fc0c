// What an administrator does with credentials.
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/output_file.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/dates.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

absl::StatusOr<wire::RevokeReply> RevokeOne(const AdminClient& daemon, const std::string& name,
                                            const std::string& id) {
  wire::RevokeRequest request;
  request.mutable_only()->set_name(name);
  request.mutable_only()->set_id(Printable(id));
  return daemon.Call(&wire::Admin::Stub::Revoke, request);
}

absl::StatusOr<wire::RevokeReply> RevokeAll(const AdminClient& daemon, const std::string& name) {
  wire::RevokeRequest request;
  request.set_name(name);
  return daemon.Call(&wire::Admin::Stub::Revoke, request);
}

// An operator's serial numbers can have a long beginning in common.
std::string ShortId(const wire::GrantSummary& grant, const wire::GrantList& all) {
  const std::string beginning = grant.id().substr(0, 8);
  const auto begins_so = [&](const auto& other) { return other.id().starts_with(beginning); };
  return std::ranges::count_if(all.grants(), begins_so) == 1 ? beginning : grant.id();
}

}  // namespace

absl::Status Grant(const std::string& name, const GrantOptions& options, bool json) {
  ASSIGN_OR_RETURN(const auto valid, ParseDuration(options.lifetime));
  RETURN_IF_ERROR(CheckTenantName(name));
  if (!options.address.empty()) RETURN_IF_ERROR(CheckRemoteAddress(options.address));
  RETURN_IF_ERROR(CheckWritable(options.file));
  if (std::error_code ignored;
      std::filesystem::exists(std::filesystem::symlink_status(options.file, ignored)))
    return absl::AlreadyExistsError(options.file + " exists; remove it, or choose another name");
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  wire::GrantRequest request;
  request.set_name(name);
  request.set_administrator(options.administrator);
  request.set_lifetime_seconds(std::chrono::ceil<std::chrono::seconds>(valid).count());
  ASSIGN_OR_RETURN(const wire::GrantReply reply, daemon.Call(&wire::Admin::Stub::Grant, request));
  const std::string address = !options.address.empty()  ? options.address
                              : IsLocal(daemon.address) ? reply.address()
                                                        : daemon.address;
  if (absl::Status written = WriteNewFile(options.file, WithAddress(reply.pem(), address), 0600);
      !written.ok()) {
    RevokeOne(daemon, name, reply.id()).IgnoreError();
    return absl::UnknownError(Message(written));
  }
  wire::FileReport report;
  report.set_file(Printable(options.file, 4096));
  report.set_name(name);
  report.set_id(reply.id());
  if (!address.empty()) report.set_server(address);
  PrintReport(report,
              absl::StrCat("Wrote the credential of ", name,
                           address.empty() ? "" : " for " + address, " to ", options.file,
                           ". Keep it secret. On the other machine:\n  clutch connect ",
                           std::filesystem::path(options.file).filename().string(),
                           address.empty() ? " HOST:PORT" : ""),
              json);
  return absl::OkStatus();
}

absl::Status Grants(bool json) {
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  ASSIGN_OR_RETURN(const wire::GrantList list, daemon.Call(&wire::Admin::Stub::ListGrants));
  if (json || list.grants().empty()) {
    PrintReport(list, "No credentials.", json);
    return absl::OkStatus();
  }
  Table table({"NAME", "ID", "RIGHTS", "EXPIRES", "LAST USED", "FROM"});
  for (const wire::GrantSummary& grant : list.grants()) {
    const absl::Time expiry = ParseTimestamp(grant.expires_at());
    const bool expired = expiry <= absl::Now();
    table.Add(
        {grant.name(), ShortId(grant, list), grant.administrator() ? "admin" : "",
         FormatDate(expiry) + (expired ? " (expired)" : ""),
         grant.has_last_used_at() ? FormatDate(ParseTimestamp(grant.last_used_at())) : "never",
         grant.last_used_from()},
        expired ? Color::kRed : Color::kNone);
  }
  table.Print();
  return absl::OkStatus();
}

absl::Status Revoke(const std::string& name, const std::optional<std::string>& id, bool json) {
  RETURN_IF_ERROR(CheckTenantName(name));
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  // A daemon that cannot list ids would only say that no name was given.
  if (id) RETURN_IF_ERROR(daemon.Call(&wire::Admin::Stub::ListGrants).status());
  ASSIGN_OR_RETURN(const wire::RevokeReply reply,
                   id ? RevokeOne(daemon, name, *id) : RevokeAll(daemon, name));
  PrintReport(reply,
              absl::StrCat("Revoked the credential", id ? " " + *id : "s", " of ", name,
                           ". Jobs ended: ", reply.jobs_ended(), "."),
              json);
  if (reply.has_not_saved())
    PrintLine("clutch", "that is in force, but not yet saved (" + reply.not_saved() +
                            "); the daemon saves it as soon as it can");
  return absl::OkStatus();
}

}  // namespace clutch::cli

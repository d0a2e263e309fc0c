#include "absl/strings/str_format.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/format/output.h"
#include "proto/base/dates.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

constexpr absl::Duration kUsualSpan = absl::Hours(30 * 24);

absl::StatusOr<wire::UsageRequest> UsageRequestFor(const std::string& since,
                                                   const std::string& until) {
  // Far enough ahead to take in this moment's period, also by a clock that differs a little.
  const absl::Time now = absl::Now() + absl::Minutes(1);
  ASSIGN_OR_RETURN(const DateSpan last, until.empty() ? DateSpan({now, now}) : ParseDate(until));
  ASSIGN_OR_RETURN(const DateSpan first,
                   since.empty() ? DateSpan({last.end - kUsualSpan, {}}) : ParseDate(since));
  if (first.start >= last.end)
    return absl::InvalidArgumentError(
        absl::StrCat("--since must be before ", until.empty() ? "now" : "--until"));
  wire::UsageRequest request;
  request.set_since(absl::ToUnixSeconds(first.start));
  request.set_until(absl::ToUnixSeconds(last.end));
  return request;
}

void PrintUsage(const wire::UsageReport& report) {
  PrintText(absl::StrCat(report.tenants().empty() ? "Nothing was used from " : "From ",
                         FormatDate(ParseTimestamp(report.since_at())), " to ",
                         FormatDate(ParseTimestamp(report.until_at())),
                         report.tenants().empty() ? "." : ":"));
  Table table({"SERVER", "TENANT", ">JOBS", ">DEVICE TIME", ">GIB-HOURS", ">PEAK MEMORY"});
  const bool name_servers = ChosenServers().size() > 1;
  for (const wire::TenantUsage& usage : report.tenants()) {
    const double seconds = usage.device_seconds();
    table.Add({name_servers ? usage.server() : "", usage.tenant(), absl::StrCat(usage.jobs()),
               seconds < 3600 ? FormatSeconds(seconds) : absl::StrFormat("%.1fh", seconds / 3600),
               absl::StrFormat("%.2f", usage.memory_byte_seconds() / (1 << 30) / 3600),
               FormatSize(usage.peak_memory_bytes())});
  }
  table.Print();
}

}  // namespace

absl::Status Usage(const std::string& since, const std::string& until, bool json) {
  ASSIGN_OR_RETURN(const wire::UsageRequest request, UsageRequestFor(since, until));
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  wire::UsageReport all;
  for (const AdminClient& daemon : daemons) {
    ASSIGN_OR_RETURN(wire::UsageReport report, daemon.Call(&wire::Admin::Stub::Usage, request));
    for (wire::TenantUsage& usage : *report.mutable_tenants()) usage.set_server(daemon.address);
    all.MergeFrom(report);
  }
  std::ranges::stable_sort(*all.mutable_tenants(), std::greater(),
                           &wire::TenantUsage::device_seconds);
  if (json) {
    PrintJson(all);
  } else {
    PrintUsage(all);
  }
  return absl::OkStatus();
}

}  // namespace clutch::cli

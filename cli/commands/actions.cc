#include <atomic>
#include <csignal>

#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

constexpr int kMaxSpans = 2'000'000;

// Fails before the daemon has done anything that would then be lost.
absl::Status CheckWritable(const std::filesystem::path& file) {
  std::error_code ignored;
  const auto kind = std::filesystem::status(file, ignored);
  if (std::filesystem::exists(kind) && !std::filesystem::is_regular_file(kind)) {
    return absl::InvalidArgumentError(file.string() + " is not a regular file");
  }
  if (access((file.parent_path() / ".").c_str(), W_OK) != 0)
    return absl::UnknownError(Message(SystemError("cannot write ", file.string())));
  return absl::OkStatus();
}

}  // namespace

absl::Status Kill(const std::vector<uint64_t>& ids, bool json) {
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  wire::JobList killed;
  absl::Status result;
  for (const uint64_t id : ids) {
    const auto daemon = DaemonOfJob(daemons, id);
    const auto job =
        daemon.ok() ? (*daemon)->Call(&wire::Admin::Stub::Kill, JobRequest(id)) : daemon.status();
    if (job.ok()) {
      *killed.add_jobs() = *job;
      if (!json) PrintText(absl::StrCat("Killed job ", id, "."));
      continue;
    }
    if (!result.ok()) PrintLine("clutch", Message(result));
    result = job.status();
  }
  if (json) PrintJson(killed);
  return result;
}

absl::Status Trace(uint64_t id, const std::string& duration, std::string file, bool json) {
  static std::atomic<bool> interrupted = false;
  ASSIGN_OR_RETURN(const auto time, ParseDuration(duration));
  if (file.empty()) file = absl::StrCat("clutch-", id, ".json");
  RETURN_IF_ERROR(CheckWritable(file));
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  ASSIGN_OR_RETURN(const AdminClient* daemon, DaemonOfJob(daemons, id));
  ASSIGN_OR_RETURN(const wire::Inspection inspection,
                   daemon->Call(&wire::Admin::Stub::Inspect, JobRequest(id)));
  if (isatty(STDERR_FILENO))
    PrintLine("clutch", absl::StrCat("recording for ", duration, "; Ctrl-C stops sooner"));
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = true; });

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + time);
  const auto stream = daemon->stub->Trace(&context, JobRequest(id));
  wire::Spans all;
  // The daemon writes often even for an idle job, so an interruption is soon seen.
  for (wire::Spans more; stream->Read(&more);) {
    all.mutable_spans()->MergeFrom(more.spans());
    all.set_dropped(all.dropped() + more.dropped());
    if (interrupted || all.spans_size() >= kMaxSpans) context.TryCancel();
  }
  absl::Status end = FromGrpc(stream->Finish());
  if (absl::IsDeadlineExceeded(end) || absl::IsCancelled(end)) end = absl::OkStatus();
  if (all.spans().empty()) RETURN_IF_ERROR(end);
  RETURN_IF_ERROR(WriteFileAtomically(file, TraceJson(inspection.job(), all), 0644));

  wire::FileReport report;
  report.set_file(Printable(file, 4096));
  report.set_spans(all.spans_size());
  report.set_dropped(all.dropped());
  PrintReport(
      report,
      absl::StrCat(
          "Wrote ", all.spans_size(), " commands to ", file,
          all.dropped() != 0 ? absl::StrCat(" (", all.dropped(), " more came too fast)") : "",
          ". Open it in Perfetto."),
      json);
  return end;
}

absl::Status Grant(const std::string& name, const std::string& file, const std::string& lifetime,
                   bool administrator, bool json) {
  ASSIGN_OR_RETURN(const auto valid, ParseDuration(lifetime));
  RETURN_IF_ERROR(CheckTenantName(name));
  RETURN_IF_ERROR(CheckWritable(file));
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  wire::GrantRequest request;
  request.set_name(name);
  request.set_administrator(administrator);
  request.set_lifetime_seconds(std::chrono::ceil<std::chrono::seconds>(valid).count());
  ASSIGN_OR_RETURN(const wire::GrantReply reply, daemon.Call(&wire::Admin::Stub::Grant, request));
  RETURN_IF_ERROR(WriteFileAtomically(file, reply.pem(), 0600));
  wire::FileReport report;
  report.set_file(Printable(file, 4096));
  report.set_name(name);
  PrintReport(
      report,
      absl::StrCat("Wrote the credential of ", name, " to ", file,
                   ". Keep it secret. On the other machine:\n",
                   "  CLUTCH_SERVERS=HOST:PORT CLUTCH_CREDENTIALS=",
                   std::filesystem::path(file).filename().string(), " clutch run -- PROGRAM"),
      json);
  return absl::OkStatus();
}

absl::Status Revoke(const std::string& name, bool json) {
  RETURN_IF_ERROR(CheckTenantName(name));
  ASSIGN_OR_RETURN(const AdminClient daemon, OnlyDaemon());
  wire::RevokeRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const wire::RevokeReply reply, daemon.Call(&wire::Admin::Stub::Revoke, request));
  PrintReport(
      reply,
      absl::StrCat("Revoked the credentials of ", name, ". Jobs ended: ", reply.jobs_ended(), "."),
      json);
  return absl::OkStatus();
}

}  // namespace clutch::cli

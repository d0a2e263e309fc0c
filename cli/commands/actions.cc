#include <atomic>
#include <csignal>

#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/output_file.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/files.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

constexpr int kMaxSpans = 2'000'000;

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

}  // namespace clutch::cli

#include "cli/commands/listing.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "proto/base/dates.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::cli {
namespace {

std::string If(bool known, const std::string& text) { return known ? text : ""; }

std::string Share(bool known, uint64_t used, uint64_t total) {
  return (known ? FormatSize(used) : "-") + " / " + FormatSize(total);
}

std::string MemoryOf(const wire::JobSummary& job) {
  return job.has_memory_quota_bytes() ? Share(true, job.memory_bytes(), job.memory_quota_bytes())
                                      : FormatSize(job.memory_bytes());
}

std::string StateOf(const wire::JobSummary& job) {
  return job.state() + If(job.has_queue_position(), absl::StrCat(" #", job.queue_position()));
}

std::string ClientOf(const wire::JobSummary& job) {
  if (job.has_host()) return absl::StrCat(job.remote_pid(), "@", job.host());
  return job.has_pid() ? absl::StrCat(job.pid()) : job.address();
}

std::string DateOf(const std::string& timestamp) {
  return If(!timestamp.empty(), FormatDate(ParseTimestamp(timestamp)));
}

void PrintSection(const std::string& title, const Table& table) {
  if (table.Lines().size() == 1) return;
  PrintText("\n" + Paint(title, Color::kBold));
  table.Print("  ");
}

void PrintDetail(const wire::JobDetail& detail) {
  Table queues({">ID", ">DEVICE", ">DEPTH", "RUNNING", ">FOR", "BLOCKED", "WAITS FOR"});
  for (const auto& queue : detail.queues()) {
    queues.Add({absl::StrCat(queue.id()), absl::StrCat(queue.device()), absl::StrCat(queue.depth()),
                queue.running(), If(queue.has_running(), FormatSeconds(queue.running_seconds())),
                queue.blocked(), queue.waits_for()});
  }
  PrintSection("Queues", queues);

  Table kernels({"NAME", ">LAUNCHES", ">TIME", ">MEAN"});
  for (const auto& kernel : detail.kernels()) {
    kernels.Add({kernel.name(), absl::StrCat(kernel.launches()), FormatSeconds(kernel.seconds()),
                 FormatSeconds(kernel.seconds() / static_cast<double>(kernel.launches()))});
  }
  PrintSection("Kernels", kernels);

  Table buffers({">ID", "KIND", ">SIZE", "ZERO-COPY"});
  for (const auto& buffer : detail.buffers()) {
    buffers.Add({absl::StrCat(buffer.id()), buffer.kind(), FormatSize(buffer.bytes()),
                 buffer.zero_copy() ? "yes" : "no"});
  }
  const bool all = detail.buffer_count() == static_cast<uint64_t>(detail.buffers_size());
  PrintSection(
      all ? "Buffers" : absl::StrCat("Buffers (the largest of ", detail.buffer_count(), ")"),
      buffers);

  if (!detail.has_last_build_error()) return;
  PrintText("\n" + Paint("Last build error", Color::kBold));
  const std::string log = Printable(detail.last_build_error(), 16384, true);
  for (const absl::string_view line : absl::StrSplit(log, '\n', absl::SkipEmpty()))
    PrintText(absl::StrCat("  ", line));
}

}  // namespace

Table DeviceTable(const wire::DeviceList& list, bool name_servers) {
  Table table({"SERVER", ">ID", "NAME", "TYPE", "STATE", ">UNITS", ">JOBS", ">MEMORY", ">GTT",
               ">LOAD", ">TEMP", ">POWER", ">CLOCKS", "PCI", "DRIVER"});
  for (const wire::DeviceSummary& device : list.devices()) {
    const auto mhz = [](bool known, uint32_t value) { return known ? absl::StrCat(value) : "-"; };
    table.Add(
        {If(name_servers, device.server()), absl::StrCat(device.id()), device.name(),
         device.integrated() ? "apu" : device.type(), device.state(),
         absl::StrCat(device.compute_units()), absl::StrCat(device.jobs()),
         Share(device.has_memory_used_bytes(), device.memory_used_bytes(), device.memory_bytes()),
         If(device.has_gtt_bytes(),
            Share(device.has_gtt_used_bytes(), device.gtt_used_bytes(), device.gtt_bytes())),
         If(device.has_load_percent(), absl::StrFormat("%.0f%%", device.load_percent())),
         If(device.has_temperature_celsius(),
            absl::StrFormat("%.0f C", device.temperature_celsius())),
         If(device.has_power_watts(), absl::StrFormat("%.0f W", device.power_watts())),
         If(device.has_core_clock_mhz() || device.has_memory_clock_mhz(),
            mhz(device.has_core_clock_mhz(), device.core_clock_mhz()) + "/" +
                mhz(device.has_memory_clock_mhz(), device.memory_clock_mhz()) + " MHz"),
         device.pci_address(), device.driver()},
        device.state() == "ready" ? Color::kNone : Color::kRed);
  }
  return table;
}

Table JobTable(const wire::JobList& list, bool name_servers) {
  constexpr int kCommandColumns = 40;
  Table table({"SERVER", ">ID", "TENANT", "POD", "CLIENT", "DEVICE", "STATE", "PRIORITY", ">MEMORY",
               ">SWAPPED", ">TIME", ">WAITED", ">IDLE", ">QUEUE", ">AGE", "STARTED", "ENDED",
               "COMMAND", "ENDED BECAUSE"});
  const bool has_history = std::ranges::any_of(list.jobs(), &wire::JobSummary::has_ended_at);
  for (const wire::JobSummary& job : list.jobs()) {
    const bool held_up =
        std::ranges::contains(std::array{"queued", "waiting", "throttled", "swapping",
                                         "disconnected", "pausing", "paused", "resuming", "moving"},
                              job.state());
    table.Add(
        {If(name_servers, job.server()), absl::StrCat(job.id()), job.tenant(), job.pod(),
         ClientOf(job), absl::StrJoin(job.devices(), ","), StateOf(job),
         If(job.priority() != "normal", job.priority()), MemoryOf(job),
         If(job.swapped_bytes() != 0, FormatSize(job.swapped_bytes())),
         FormatSeconds(job.device_seconds()),
         If(job.waited_seconds() > 0, FormatSeconds(job.waited_seconds())),
         If(job.idle_seconds() >= 1, FormatSeconds(job.idle_seconds())),
         absl::StrCat(job.queue_depth()), FormatSeconds(job.age_seconds()),
         If(has_history, DateOf(job.started_at())), DateOf(job.ended_at()),
         Width(job.command()) > kCommandColumns ? Clip(job.command(), kCommandColumns - 3) + "..."
                                                : job.command(),
         job.end_reason()},
        job.state() == "running" ? Color::kGreen
        : held_up                ? Color::kYellow
                                 : Color::kNone);
  }
  return table;
}

absl::Status Devices(bool json) {
  RETURN_IF_ERROR(EnsureDaemon());
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  wire::DeviceList all;
  for (const AdminClient& daemon : daemons) all.MergeFrom(daemon.devices);
  if (json) {
    PrintJson(all);
    return absl::OkStatus();
  }
  DeviceTable(all, ChosenServers().size() > 1).Print();
  for (const std::string& problem : all.problems()) PrintLine("clutch", problem);
  return absl::OkStatus();
}

absl::Status Ps(bool all, bool json) {
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  ASSIGN_OR_RETURN(const wire::JobList list, ListJobs(daemons, all));
  if (json) {
    PrintJson(list);
  } else if (list.jobs().empty()) {
    PrintText("No jobs.");
  } else {
    JobTable(list, ChosenServers().size() > 1).Print();
  }
  return absl::OkStatus();
}

absl::Status Inspect(uint64_t id, bool json) {
  ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
  ASSIGN_OR_RETURN(const AdminClient* daemon, DaemonOfJob(daemons, id));
  ASSIGN_OR_RETURN(wire::Inspection inspection,
                   daemon->Call(&wire::Admin::Stub::Inspect, JobRequest(id)));
  inspection.mutable_job()->set_server(daemon->address);
  if (json) {
    PrintJson(inspection);
    return absl::OkStatus();
  }
  const wire::JobSummary& job = inspection.job();
  const wire::JobDetail& detail = inspection.detail();
  const std::pair<const char*, std::string> facts[] = {
      {"Job", absl::StrCat(job.id(), ": ", job.command())},
      {"Tenant", job.tenant()},
      {"Pod", job.pod()},
      {"Client",
       absl::StrCat(If(job.has_pid() || job.has_host(), "pid "), ClientOf(job),
                    If(job.has_host(), " from " + job.address()), ", by ", job.carrier())},
      {"Started", DateOf(job.started_at())},
      {"Ended", DateOf(job.ended_at())},
      {"Priority", job.priority()},
      {"State",
       StateOf(job) +
           If(job.idle_seconds() > 0, ", with no work for " + FormatSeconds(job.idle_seconds())) +
           If(job.has_end_reason(), ": " + job.end_reason())},
      {"Devices", absl::StrJoin(job.devices(), ", ")},
      {"Memory",
       MemoryOf(job) + If(job.has_kernel_memory_bytes(),
                          " (the kernel charges " + FormatSize(job.kernel_memory_bytes()) + ")")},
      {"Peak",
       If(job.peak_memory_bytes() > job.memory_bytes(), FormatSize(job.peak_memory_bytes()))},
      {"Swapped",
       If(job.swapped_bytes() != 0, FormatSize(job.swapped_bytes()) + " of that is on the host")},
      {"Time", absl::StrCat(FormatSeconds(job.device_seconds()), " on the device in ",
                            FormatSeconds(job.age_seconds()), ", ", job.launches(),
                            job.launches() == 1 ? " launch" : " launches")},
      {"Waited",
       If(job.waited_seconds() > 0, FormatSeconds(job.waited_seconds()) + " for its turn")},
      {"Moved",
       If(inspection.has_detail(), FormatSize(detail.bytes_to_device()) + " to the device, " +
                                       FormatSize(detail.bytes_from_device()) + " from it")},
      {"Pinned",
       If(detail.has_cannot_move(), "it cannot be paused or moved: " + detail.cannot_move())},
      {"Detail", If(!inspection.has_detail() && !job.has_end_reason() && job.worker_pid() != 0,
                    "none: its worker did not answer")}};
  for (const auto& [name, text] : facts) {
    if (!text.empty())
      PrintText(Paint(absl::StrFormat("%-9s", name), Color::kBold) + Printable(text, 2048));
  }
  PrintDetail(detail);
  return absl::OkStatus();
}

}  // namespace clutch::cli

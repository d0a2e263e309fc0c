#include <numeric>
#include <set>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/workload.h"
#include "cli/format/output.h"
#include "cli/format/reports.pb.h"
#include "proto/base/dates.h"
#include "proto/base/files.h"
#include "proto/base/text.h"

namespace clutch::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kVendors[] = "/etc/OpenCL/vendors";
constexpr absl::Duration kExpiryNotice = absl::Hours(30 * 24);

// Sends words through each kind of memory and a kernel, and checks them.
absl::Status RunCheckedKernel(const cl::Device& device) {
  constexpr size_t kWords = 1 << 16;
  constexpr size_t kBytes = kWords * sizeof(cl_uint);
  Workload work(device);
  for (const cl_mem_flags flags :
       {CL_MEM_COPY_HOST_PTR, CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR, CL_MEM_USE_HOST_PTR}) {
    std::vector<cl_uint> words(kWords);
    std::iota(words.begin(), words.end(), 0);
    const cl::Buffer buffer(work.context, flags, kBytes, words.data());
    work.Increment(buffer, kWords);
    auto* mapped = static_cast<cl_uint*>(
        work.queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, kBytes));
    for (cl_uint& word : std::span(mapped, kWords)) word *= 2;
    work.queue.enqueueUnmapMemObject(buffer, mapped);
    work.Increment(buffer, kWords);
    std::vector<cl_uint> result(kWords);
    work.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, kBytes, result.data());
    for (size_t i = 0; i < kWords; ++i) {
      if (result[i] != 2 * i + 3)
        return absl::DataLossError(
            absl::StrCat("wrong result at word ", i, " with memory flags ", flags));
    }
  }
  return absl::OkStatus();
}

std::string RemedyFor(const Server& server, const absl::Status& failure) {
  if (absl::IsUnauthenticated(failure) && absl::StrContains(failure.message(), kClockMayBeOff))
    return "compare `date -u` on both machines, and set the clock that is wrong";
  if (absl::IsUnauthenticated(failure))
    return "on the server, run `clutch grant NAME --out FILE`; here, `clutch connect FILE`";
  if (absl::IsPermissionDenied(failure))
    return "join the group that owns the socket and log in again, or use your own daemon";
  if (absl::IsInvalidArgument(failure)) return "correct CLUTCH_SERVERS";
  return server.local()
             ? "start the daemon (`sudo systemctl start clutchd`, or `clutchd --socket PATH`), or "
               "correct CLUTCH_SERVERS"
             : "start clutchd there with --listen, and check the address and any firewall";
}

class Examination {
 public:
  explicit Examination(bool json) : json_(json) { report_.set_healthy(true); }

  absl::Status Run() {
    CheckIcd();
    const bool configured = !Server::Configured().empty();
    if (const absl::Status daemon = EnsureDaemon(); !daemon.ok()) {
      Add("socket", "failed", Message(daemon), RemedyFor(Server::System(), daemon));
    } else if (!configured && ChosenServers().front().address() != Server::System().address()) {
      Add("socket", "warning",
          "no system daemon is installed, so each `clutch run` starts a private one",
          "to share the devices, install the daemon's package or run `sudo clutchd`; to use "
          "another machine's, `clutch connect`");
    }
    std::set<std::string> credentials(std::from_range, CredentialFiles());
    for (const Server& server : Server::Configured()) {
      if (!server.local()) credentials.insert_range(CredentialFilesFor(server.address()));
    }
    for (const std::string& file : credentials) CheckCredential(file);
    bool reached = false;
    for (const Server& server : Server::Configured()) reached |= CheckDaemon(server);
    if (reached) CheckKernels();
    if (json_) PrintJson(report_);
    return report_.healthy() ? absl::OkStatus() : absl::UnknownError("some checks failed");
  }

 private:
  void Add(const std::string& name, const std::string& result, const std::string& detail,
           const std::string& fix = "") {
    wire::Diagnosis::Check& check = *report_.add_checks();
    check.set_name(name);
    check.set_result(result);
    check.set_detail(Printable(detail, 2048));
    if (!fix.empty()) check.set_fix(Printable(fix, 2048));
    if (result == "failed") report_.set_healthy(false);
    if (json_) return;
    const Color color = result == "ok"       ? Color::kGreen
                        : result == "failed" ? Color::kRed
                                             : Color::kYellow;
    PrintText(Paint(absl::StrFormat("%-9s", result), color) +
              absl::StrFormat("%-13s%s", name, check.detail()));
    if (check.has_fix()) PrintText(absl::StrFormat("%22sfix: %s", "", check.fix()));
    std::fflush(stdout);
  }

  void CheckIcd() {
    if (const absl::Status icd = SelectIcd(); !icd.ok())
      return Add("icd", "failed", Message(icd), "install Clutch again");
    const std::string fix =
        absl::StrCat("echo ", getenv("OCL_ICD_VENDORS"), " | sudo tee ", kVendors, "/clutch.icd");
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(kVendors, error)) {
      const std::string library(absl::StripAsciiWhitespace(ReadFile(entry.path()).value_or("")));
      if (entry.path().extension() != ".icd" || !absl::StrContains(library, "clutch_icd")) continue;
      if (access(library.c_str(), R_OK) == 0)
        return Add("icd", "ok", "registered in " + entry.path().string());
      return Add("icd", "failed",
                 entry.path().string() + " names " + library + ", which cannot be read", fix);
    }
    Add("icd", "warning", "not registered, so programs find Clutch only under `clutch run`", fix);
  }

  void CheckCredential(const std::string& file) {
    std::error_code ignored;
    const absl::StatusOr<Credential> loaded = LoadCredential(file);
    if (!loaded.ok())
      return Add("credential", "failed", Message(loaded.status()),
                 RemedyFor(Server::System(), loaded.status()));
    const std::string detail = file + " expires on " + FormatDate(ExpiryOf(*loaded));
    if (ExpiryOf(*loaded) < absl::Now() + kExpiryNotice) {
      Add("credential", "warning", detail,
          RemedyFor(Server::System(), absl::UnauthenticatedError("")));
    } else {
      Add("credential", "ok", detail);
    }
    if ((fs::status(file, ignored).permissions() & fs::perms::others_read) != fs::perms::none)
      Add("credential", "warning", "other users can read " + file, "chmod 600 " + file);
  }

  void CheckGrants(const AdminClient& daemon) {
    std::map<std::string, absl::Time> latest;
    const wire::GrantList list =
        daemon.Call(&wire::Admin::Stub::ListGrants).value_or(wire::GrantList());
    for (const wire::GrantSummary& grant : list.grants())
      latest[grant.name()] = std::max(latest[grant.name()], ParseTimestamp(grant.expires_at()));
    for (const auto& [name, expiry] : latest) {
      if (expiry > absl::Now() && expiry < absl::Now() + kExpiryNotice)
        Add("grants", "warning",
            absl::StrCat("the last credential of ", name, " expires on ", FormatDate(expiry)),
            "if it is still needed, make another with `clutch grant`");
    }
  }

  bool CheckDaemon(const Server& server) {
    const absl::StatusOr<AdminClient> daemon = Contact(server);
    if (!daemon.ok()) {
      Add(absl::IsPermissionDenied(daemon.status()) ? "permissions" : "daemon", "failed",
          Message(daemon.status()), RemedyFor(server, daemon.status()));
      return false;
    }
    const wire::DeviceList& list = daemon->devices;
    Add("daemon", "ok", server.address());
    Add("permissions", "ok",
        absl::StrCat("you are the tenant ", list.tenant(),
                     list.administrator() ? ", an administrator" : ""));
    if (list.sandboxed()) {
      Add("sandbox", "ok", "each job's worker is confined");
    } else {
      Add("sandbox", "warning", "workers have the daemon's rights",
          "remove `sandbox = false` from its configuration, or allow user namespaces");
    }
    for (const wire::DeviceSummary& device : list.devices())
      Add("driver", "ok",
          TitleOf(device.id(), server.address(), device.name()) + ": " + device.driver());
    for (const std::string& problem : list.problems()) {
      const bool fatal =
          list.devices().empty() || std::ranges::contains(list.card_problems(), problem);
      Add("driver", fatal ? "failed" : "warning", problem,
          "install or repair the driver, then restart clutchd");
    }
    CheckSetup(*daemon);
    if (list.administrator()) CheckGrants(*daemon);
    return !list.devices().empty();
  }

  void CheckSetup(const AdminClient& daemon) {
    wire::ListDevicesRequest request;
    request.set_with_checks(true);
    const auto list = daemon.Call(&wire::Admin::Stub::ListDevices, request);
    if (!list.ok()) return Add("nodes", "failed", Message(list.status()));
    for (const std::string& warning : list->warnings()) Add("settings", "warning", warning);
    for (const wire::NodeAccess& node : list->nodes()) {
      std::vector<std::string> openers(node.users().begin(), node.users().end());
      for (const std::string& group : node.groups()) openers.push_back("the group " + group);
      if (node.everyone()) openers = {"everyone"};
      const std::string detail = absl::StrCat(
          node.path(), " can be opened by ",
          openers.empty() ? "root and the daemon alone" : absl::StrJoin(openers, ", "));
      if (node.everyone() || !node.users().empty()) {
        Add("nodes", "warning", detail + ", past every quota",
            "to enforce quotas, close it to them as under \"Device nodes\" in docs/amd.md");
      } else {
        Add("nodes", "ok", detail);
      }
    }
  }

  void CheckKernels() {
    const std::vector<cl::Device> devices = AllDevices();
    if (devices.empty())
      Add("kernel", "failed", "the ICD found no device",
          "install the same version of Clutch as the daemon has");
    for (const cl::Device& device : devices) {
      const std::string name =
          TitleOf(IdOf(device), ServerOf(device), device.getInfo<CL_DEVICE_NAME>());
      if (const absl::Status ran = Attempt([&] { return RunCheckedKernel(device); }); ran.ok()) {
        Add("kernel", "ok", name + ": right results with copied, allocated and adopted memory");
      } else {
        Add("kernel", "failed", name + ": " + Message(ran),
            "`clutch ps --all` says why a job ended; try the driver directly with clinfo");
      }
    }
  }

  const bool json_;
  wire::Diagnosis report_;
};

}  // namespace

absl::Status Doctor(bool json) { return Examination(json).Run(); }

}  // namespace clutch::cli

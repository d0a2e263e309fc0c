#include <cmath>
#include <deque>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/listing.h"
#include "cli/format/reports.pb.h"
#include "proto/base/text.h"

// Last, because its macros clash with names in the headers above.
#define NCURSES_NOMACROS
#include <ncurses.h>

namespace clutch::cli {
namespace {

using Clock = std::chrono::steady_clock;
using JobKey = std::pair<std::string, uint64_t>;

constexpr std::chrono::milliseconds kRefresh{500};
constexpr size_t kMaxSamples = 512;

struct SortOrder {
  const char* name;
  double (*key)(const wire::JobSummary&);
};

constexpr SortOrder kOrders[] = {
    {"id", [](const wire::JobSummary& job) { return static_cast<double>(job.id()); }},
    {"time", [](const wire::JobSummary& job) { return -job.device_seconds(); }},
    {"memory",
     [](const wire::JobSummary& job) { return -static_cast<double>(job.memory_bytes()); }},
    {"queue", [](const wire::JobSummary& job) { return -static_cast<double>(job.queue_depth()); }}};

JobKey KeyOf(const wire::JobSummary& job) { return {job.server(), job.id()}; }

// The latest of values from 0 to 1, right-aligned in `columns`.
std::string Graph(const std::deque<double>& samples, int columns) {
  const std::vector<std::string> levels =
      MB_CUR_MAX > 1 ? std::vector<std::string>{"_", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}
                     : std::vector<std::string>{"_", ".", ",", ":", "-", "=", "+", "*", "#"};
  const size_t shown = std::min<size_t>(samples.size(), std::max(columns, 0));
  std::string graph(std::max(columns, 0) - shown, ' ');
  for (size_t i = samples.size() - shown; i < samples.size(); ++i)
    graph += levels[std::ceil(std::clamp(samples[i], 0.0, 1.0) * 8)];
  return graph;
}

class View {
 public:
  explicit View(AdminClients daemons) : daemons_(std::move(daemons)) {}

  void Run() {
    for (Clock::time_point next = Clock::now();;) {
      if (Clock::now() >= next) {
        absl::Status status = Sample();
        if (absl::IsUnavailable(status)) status = Reconnect();
        if (!status.ok()) message_ = Message(status);
        next = Clock::now() + kRefresh;
      }
      Draw();
      timeout(static_cast<int>(kRefresh.count() / 5));
      if (!Handle(getch())) return;
    }
  }

 private:
  struct History {
    std::deque<double> load;
    std::deque<double> memory;
  };

  // After a restart.
  absl::Status Reconnect() {
    for (AdminClient& daemon : daemons_) {
      ASSIGN_OR_RETURN(daemon, Contact(Server(daemon.address)));
    }
    return Sample();
  }

  absl::Status Sample() {
    ASSIGN_OR_RETURN(wire::JobList jobs, ListJobs(daemons_, false));
    wire::DeviceList devices;
    for (const AdminClient& daemon : daemons_) {
      ASSIGN_OR_RETURN(const wire::DeviceList list, daemon.ListDevices());
      devices.MergeFrom(list);
    }
    // Where a device has no load sensor, its jobs' device time stands in.
    std::map<JobKey, double> busy;
    for (const wire::JobSummary& job : jobs.jobs()) {
      const auto before = std::ranges::find(jobs_.jobs(), KeyOf(job), KeyOf);
      if (before == jobs_.jobs().end() || job.age_seconds() <= before->age_seconds()) continue;
      for (const uint64_t device : job.devices()) {
        busy[{job.server(), device}] += (job.device_seconds() - before->device_seconds()) /
                                        (job.age_seconds() - before->age_seconds());
      }
    }
    for (const wire::DeviceSummary& device : devices.devices()) {
      const JobKey key = {device.server(), device.id()};
      History& history = histories_[key];
      history.load.push_back(device.has_load_percent() ? device.load_percent() / 100
                                                       : std::clamp(busy[key], 0.0, 1.0));
      history.memory.push_back(static_cast<double>(device.memory_used_bytes()) /
                               static_cast<double>(std::max<uint64_t>(device.memory_bytes(), 1)));
      if (history.load.size() <= kMaxSamples) continue;
      history.load.pop_front();
      history.memory.pop_front();
    }
    jobs_ = std::move(jobs);
    devices_ = std::move(devices);
    return absl::OkStatus();
  }

  void Line(const std::string& text, int attributes = A_NORMAL) {
    if (row_ >= LINES) return;
    attrset(attributes);
    mvaddstr(row_++, 0, Clip(text, COLS - 1).c_str());
  }

  // The selection follows its job, so that a new order cannot change which one is killed.
  int SelectedIndex() const {
    const auto found = std::ranges::find(jobs_.jobs(), selected_, KeyOf);
    return found == jobs_.jobs().end() ? 0 : static_cast<int>(found - jobs_.jobs().begin());
  }

  void Select(int index) {
    if (!jobs_.jobs().empty())
      selected_ = KeyOf(jobs_.jobs(std::clamp(index, 0, jobs_.jobs_size() - 1)));
  }

  void Draw() {
    const SortOrder& order = kOrders[order_];
    std::ranges::stable_sort(*jobs_.mutable_jobs(), {}, [&](const auto& job) {
      return reversed_ ? -order.key(job) : order.key(job);
    });
    Select(SelectedIndex());
    erase();
    row_ = 0;
    const std::vector<std::string> devices = DeviceTable(devices_, daemons_.size() > 1).Lines();
    Line(devices[0], A_BOLD);
    for (int i = 0; i < devices_.devices_size(); ++i) {
      const History& history = histories_[{devices_.devices(i).server(), devices_.devices(i).id()}];
      Line(devices[i + 1]);
      for (const auto& [name, samples] :
           {std::pair("load", &history.load), std::pair("memory", &history.memory)}) {
        Line(absl::StrFormat("    %-6s %3.0f%% %s", name, samples->back() * 100,
                             Graph(*samples, COLS - 18)));
      }
    }
    ++row_;
    const std::vector<std::string> jobs = JobTable(jobs_, daemons_.size() > 1).Lines();
    Line(jobs.size() == 1 ? "No jobs." : jobs[0], A_BOLD);
    const int room = std::max(1, LINES - row_ - 1);
    const int first = std::max(0, SelectedIndex() - room + 1);
    for (int i = first; i < std::min(jobs_.jobs_size(), first + room); ++i)
      Line(jobs[i + 1], i == SelectedIndex() ? A_REVERSE : A_NORMAL);
    row_ = LINES - 1;
    Line(doomed_             ? absl::StrCat("Kill job ", doomed_->second, "? (y/n)")
         : !message_.empty() ? Printable(message_)
                             : absl::StrCat("up/down select   k kill   s sort (by ", order.name,
                                            ")   r reverse   q quit"),
         A_BOLD);
    refresh();
  }

  // False to quit.
  bool Handle(int key) {
    if (key == ERR || key == KEY_RESIZE) return isatty(STDIN_FILENO);
    message_.clear();
    if (const std::optional<JobKey> doomed = std::exchange(doomed_, std::nullopt)) {
      if (key != 'y') return true;
      const auto killed = std::ranges::find(daemons_, doomed->first, &AdminClient::address)
                              ->Call(&wire::Admin::Stub::Kill, JobRequest(doomed->second));
      message_ =
          killed.ok() ? absl::StrCat("Killed job ", doomed->second, ".") : Message(killed.status());
    }
    if (key == KEY_UP || key == KEY_DOWN) Select(SelectedIndex() + (key == KEY_UP ? -1 : 1));
    if (key == 's') order_ = (order_ + 1) % std::size(kOrders);
    if (key == 'r') reversed_ = !reversed_;
    if (key == 'k' && !jobs_.jobs().empty()) doomed_ = selected_;
    return key != 'q';
  }

  AdminClients daemons_;
  wire::DeviceList devices_;
  wire::JobList jobs_;
  std::map<JobKey, History> histories_;
  size_t order_ = 0;
  bool reversed_ = false;
  JobKey selected_;
  std::optional<JobKey> doomed_;
  std::string message_;
  int row_ = 0;
};

}  // namespace

absl::Status Top(bool json) {
  if (!json && !(isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))) {
    return absl::InvalidArgumentError(
        "top needs a terminal; use `clutch top --json` or `clutch ps`");
  }
  ASSIGN_OR_RETURN(AdminClients daemons, ContactAll());
  if (json) {
    wire::Overview overview;
    ASSIGN_OR_RETURN(const wire::JobList jobs, ListJobs(daemons, false));
    *overview.mutable_jobs() = jobs.jobs();
    for (const AdminClient& daemon : daemons)
      overview.mutable_devices()->MergeFrom(daemon.devices.devices());
    PrintJson(overview);
    return absl::OkStatus();
  }
  if (newterm(nullptr, stdout, stdin) == nullptr)
    return absl::UnknownError("this terminal's type (TERM) is unknown");
  const absl::Cleanup restore = [] { endwin(); };
  cbreak();
  noecho();
  keypad(stdscr, true);
  curs_set(0);
  View(std::move(daemons)).Run();
  return absl::OkStatus();
}

}  // namespace clutch::cli

#include "daemon/daemon.h"

#include <fcntl.h>
#include <grpc/grpc.h>
#include <malloc.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "daemon/launch/build_cache.h"
#include "daemon/policy/arbiter.h"
#include "daemon/policy/watchdog.h"
#include "daemon/rpc/local_listener.h"
#include "daemon/rpc/metrics.h"
#include "daemon/rpc/tls_listener.h"
#include "gpu-backend/opencl/driver.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Calls a step again after the time that it returns, or sooner when woken.
class Loop {
 public:
  void Start(std::function<std::chrono::milliseconds()> step) {
    thread_ = std::thread([this, step = std::move(step)] {
      for (; !stopping_; waker_.Clear()) AwaitReadable(waker_.fd(), step());
    });
  }
  void Wake() const { waker_.Wake(); }
  void Stop() {
    stopping_ = true;
    Wake();
    if (thread_.joinable()) thread_.join();
  }

 private:
  Waker waker_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

// Whether `period` has passed since it last said so.
class Every {
 public:
  explicit Every(Clock::duration period) : period_(period) {}
  bool Due() {
    if (Clock::now() < next_) return false;
    next_ = Clock::now() + period_;
    return true;
  }

 private:
  const Clock::duration period_;
  Clock::time_point next_ = Clock::now() + period_;
};

sigset_t HandledSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

class Daemon {
 public:
  Daemon(const Options& options, Config config, StateFolder state, std::vector<std::string> drivers)
      : options_(options),
        settings_(std::move(config)),
        state_(std::move(state)),
        launcher_(settings_, state_),
        hardware_(launcher_, std::move(drivers), settings_.Get()->turns),
        pool_(launcher_, hardware_, settings_),
        jobs_(
            settings_, hardware_, pool_,
            [this](const std::string& tenant) { NoteActivity(tenant); },
            [this] {
              arbiter_.Review();
              placement_.Refresh();
            }),
        arbiter_(settings_, jobs_, [this] { arbiter_loop_.Wake(); }),
        watchdog_(settings_, jobs_) {}

  ~Daemon() {
    for (Loop* loop : {&arbiter_loop_, &watchdog_loop_, &pool_loop_, &upkeep_loop_}) loop->Stop();
  }

  absl::Status Serve() {
    RETURN_IF_ERROR(FindDevices());
    const std::shared_ptr<const Config> config = settings_.Get();
    ASSIGN_OR_RETURN(const auto authority, Authority::Open(state_, *config));
    const Core core = {settings_,
                       hardware_,
                       jobs_,
                       placement_,
                       line_,
                       *authority,
                       [this](const std::string& tenant) {
                         pool_.Expect(tenant);
                         pool_loop_.Wake();
                       }};
    core.expect_tenant(UserName(geteuid()));
    arbiter_loop_.Start([this] { return arbiter_.Tick(); });
    watchdog_loop_.Start([this] { return watchdog_.Tick(); });
    pool_loop_.Start([this] { return MaintainPool(); });
    upkeep_loop_.Start([this] { return Upkeep(); });

    std::shared_ptr<void> metrics;
    if (!config->metrics_listen.empty()) {
      ASSIGN_OR_RETURN(metrics,
                       ServeMetrics(config->metrics_listen, settings_, hardware_, jobs_, line_));
    }
    std::unique_ptr<TlsListener> remote;
    if (!options_.listen.empty()) {
      ASSIGN_OR_RETURN(remote, TlsListener::Start(core, options_.listen));
      Log(absl::StrCat("listening with mutual TLS on ",
                       options_.listen.substr(0, options_.listen.rfind(':')), ":", remote->port()));
    }
    ASSIGN_OR_RETURN(const auto local, LocalListener::Start(core, options_.socket));
    Log("ready on " + options_.socket);
    sd_notify(0, "READY=1");

    const sigset_t signals = HandledSignals();
    while (TEMP_FAILURE_RETRY(sigwaitinfo(&signals, nullptr)) == SIGHUP) Reload();
    local->ReportNotServing();
    if (remote) remote->ReportNotServing();
    Drain();
    return absl::OkStatus();
  }

 private:
  absl::Status FindDevices() {
    const auto start = [this] {
      return hardware_.Start([this](const gpu::PciAddress& card, const std::string& cause) {
        jobs_.EndAll([&](const Job& job) { return job.UsesCard(card); }, cause);
        pool_loop_.Wake();
      });
    };
    if (!launcher_.sandboxes()) Log("the sandbox is off: every job has the daemon's rights");
    absl::Status started = start();
    if (!absl::IsPermissionDenied(started)) return started;
    if (!options_.is_private) {
      return absl::PermissionDeniedError(
          absl::StrCat("cannot set up the sandbox: ", started.message(),
                       ". It needs root with CAP_SYS_ADMIN, or user namespaces. If all jobs trust "
                       "each other, set sandbox = false under [worker]"));
    }
    // The one program that this daemon serves has these rights anyway.
    launcher_.DisableSandbox();
    return start();
  }

  void NoteActivity(const std::string& tenant) {
    {
      const MutexLock lock(active_mutex_);
      active_tenants_.insert(tenant);
    }
    for (const Loop* loop : {&arbiter_loop_, &watchdog_loop_, &pool_loop_}) loop->Wake();
  }

  std::chrono::milliseconds MaintainPool() {
    if (!draining_) pool_.Maintain();
    const std::vector<std::shared_ptr<Job>> running = jobs_.Running();
    if (running.empty()) return 2s;
    hardware_.CheckHealth([&](const gpu::PciAddress& card) {
      return std::ranges::any_of(running, [&](const auto& job) { return job->UsesCard(card); });
    });
    return 200ms;
  }

  std::chrono::milliseconds Upkeep() {
    hardware_.Rescan();
    if (cache_check_.Due()) TrimCaches();
    if (jobs_.Running().empty()) malloc_trim(0);
    return 1s;
  }

  void TrimCaches() {
    std::map<std::string, bool> in_use;
    {
      const MutexLock lock(active_mutex_);
      for (const std::string& tenant : std::exchange(active_tenants_, {})) in_use[tenant] = false;
    }
    for (const auto& job : jobs_.Running()) in_use[job->terms.caller.tenant] = true;
    // A driver can fail if its files vanish, so a cache that is in use has some leeway.
    for (const auto& [tenant, used] : in_use)
      TrimCache(state_.CacheOf(tenant), settings_.Get()->cache_size * (used ? 2 : 1));
  }

  void Reload() {
    if (options_.config.empty()) return Log("there is no configuration file to reload");
    absl::StatusOr<Config> config = LoadConfig(options_.config);
    if (!config.ok()) return Log("keeping the old settings: " + Message(config.status()));
    const auto fixed = [](const Config& c) {
      return std::tie(c.sandbox, c.socket_group, c.metrics_listen, c.turns, c.tls_certificate,
                      c.tls_key, c.tls_client_authority);
    };
    if (fixed(*config) != fixed(*settings_.Get()))
      Log("sandbox, socket_group, metrics_listen, turns and [tls] change only at a restart");
    settings_.Replace(*std::move(config));
    watchdog_loop_.Wake();
    pool_loop_.Wake();
    Log("reloaded " + options_.config);
  }

  void Drain() {
    sd_notify(0, "STOPPING=1");
    draining_ = true;
    jobs_.StopAdmitting();
    const auto time = options_.is_private ? 0ms : settings_.Get()->drain_time;
    if (!jobs_.AwaitEmpty(0ms))
      Log("stopping: running jobs have " + FormatSeconds(Seconds(time)) + " to finish");
    const sigset_t signals = HandledSignals();
    const timespec no_wait = {};
    for (const auto deadline = Clock::now() + time;
         Clock::now() < deadline && !jobs_.AwaitEmpty(50ms);) {
      const int signal = sigtimedwait(&signals, nullptr, &no_wait);
      if (signal == SIGTERM || signal == SIGINT) break;
    }
    for (const auto deadline = Clock::now() + 5s; !jobs_.AwaitEmpty(0ms); jobs_.AwaitEmpty(50ms)) {
      jobs_.EndAll([](const Job&) { return true; }, "the daemon shut down");
      // A worker can be stuck in a driver, and its thread would outlive the table.
      if (Clock::now() > deadline) _exit(1);
    }
    upkeep_loop_.Stop();
    TrimCaches();
    Log("stopped");
  }

  const Options& options_;
  Settings settings_;
  const StateFolder state_;
  Launcher launcher_;
  Hardware hardware_;
  WorkerPool pool_;
  JobTable jobs_;
  Placement placement_{settings_, hardware_, jobs_};
  WaitingLine line_{settings_, hardware_, jobs_, placement_};
  Arbiter arbiter_;
  Watchdog watchdog_;
  Loop arbiter_loop_;
  Loop watchdog_loop_;
  Loop pool_loop_;
  Loop upkeep_loop_;
  Every cache_check_{3s};
  std::atomic<bool> draining_ = false;
  // Tenants whose caches may have grown.
  Mutex active_mutex_;
  std::set<std::string> active_tenants_ ABSL_GUARDED_BY(active_mutex_);
};

absl::StatusOr<std::vector<std::string>> ChooseDrivers(std::vector<std::string> libraries) {
  if (libraries.empty()) return gpu::InstalledDrivers();
  for (std::string& library : libraries) {
    if (gpu::IsClutch(library))
      return absl::InvalidArgumentError("--driver " + library + " is Clutch's own ICD");
    std::error_code ignored;
    if (library.contains('/'))
      library = std::filesystem::absolute(library, ignored).lexically_normal();
  }
  return libraries;
}

}  // namespace

absl::Status Run(const Options& options) {
  const sigset_t signals = HandledSignals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  // Once there are threads, each doubling of the descriptor table stalls a client for milliseconds.
  close(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, std::min<rlim_t>(files.rlim_cur - 1, 8191)));
  // Never undone: endpoints come and go, and gRPC's shutdown can wait ten seconds for a poller.
  grpc_init();
  if (options.is_private) KeepQuiet();

  ASSIGN_OR_RETURN(Config config, options.config.empty() ? Config() : LoadConfig(options.config));
  // Its one program has no neighbour, and should not wait for a measurement.
  if (options.is_private && !config.turns) config.turns = false;
  if (config.sandbox && geteuid() == 0) RETURN_IF_ERROR(WorkerUser(config.worker_user).status());
  ASSIGN_OR_RETURN(std::vector<std::string> drivers, ChooseDrivers(options.drivers));
  ASSIGN_OR_RETURN(StateFolder state, StateFolder::Open(options.state_dir, !options.is_private));
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(options.socket).parent_path(), ignored);
  ASSIGN_OR_RETURN(const Fd lock,
                   LockAgainstOtherDaemons(options.socket + ".lock", options.socket));
  return Daemon(options, std::move(config), std::move(state), std::move(drivers)).Serve();
}

}  // namespace clutch::daemon

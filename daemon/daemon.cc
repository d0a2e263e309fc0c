#include "daemon/daemon.h"

#include <grpc/grpc.h>
#include <malloc.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "daemon/kubernetes/node.h"
#include "daemon/launch/build_cache.h"
#include "daemon/loading.h"
#include "daemon/loop.h"
#include "daemon/policy/arbiter.h"
#include "daemon/policy/watchdog.h"
#include "daemon/rpc/local_listener.h"
#include "daemon/rpc/metrics.h"
#include "daemon/rpc/tls_listener.h"
#include "daemon/stopping.h"
#include "daemon/trials.h"
#include "gpu-backend/opencl/driver.h"
#include "proto/base/text.h"
#include "proto/dial/tcp.h"

namespace clutch::daemon {
namespace {

using namespace std::chrono_literals;

// From the thread that has tried the new version to the one that serves.
constexpr int kRestartSignal = SIGUSR2;

sigset_t HandledSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, kRestartSignal}) sigaddset(&signals, signal);
  return signals;
}

// The port may be one that the system has picked.
std::string BoundAddress(const std::string& listen, int port) {
  return absl::StrCat(listen.substr(0, listen.rfind(':')), ":", port);
}

std::string PublicAddress(const std::string& listen, int port) {
  const bool is_wildcard = HostOf(listen) == "0.0.0.0" || HostOf(listen) == "::";
  return BoundAddress(is_wildcard ? HostName() : listen, port);
}

class Daemon {
 public:
  Daemon(const Options& options, const Succession& succession, SerialExecutor& main_thread,
         Config config, StateFolder state, std::vector<std::string> drivers)
      : options_(options),
        succession_(succession),
        inherited_(succession.inherited()),
        main_thread_(main_thread),
        settings_(std::move(config)),
        state_(std::move(state)),
        records_(options.is_private || inherited_.is_trial() ? "" : state_.path()),
        launcher_(settings_, state_, main_thread),
        hardware_(launcher_, settings_, std::move(drivers)),
        pool_(launcher_, hardware_, settings_),
        jobs_(
            settings_, hardware_, pool_, records_,
            [this](const std::string& tenant) { NoteActivity(tenant); },
            [this] {
              arbiter_.Review();
              placement_.Refresh();
            }),
        arbiter_(settings_, jobs_, [this] { arbiter_loop_.Wake(); }),
        watchdog_(settings_, jobs_) {}

  ~Daemon() { StopLoops(); }

  // All of Serve() that could fail, and that leaves the running daemon alone.
  absl::Status StandTrial(const std::string& config_text) {
    RETURN_IF_ERROR(FindDevices());
    const std::shared_ptr<const Inventory> inventory = hardware_.inventory();
    RETURN_IF_ERROR(Trials::CheckDevices(inherited_, *inventory, launcher_));
    const std::shared_ptr<const Config> config = settings_.Get();
    ASSIGN_OR_RETURN(const auto authority, Authority::Open(state_, *config, records_, inherited_));
    if (!options_.listen.empty()) {
      ASSIGN_OR_RETURN(const Authority::ServerIdentity identity, authority->Identity());
      RETURN_IF_ERROR(TlsListener::SettingsOf(identity).status());
    }
    RETURN_IF_ERROR(LocalListener::CheckSettings(*config));
    if (config->metrics_listen != inherited_.metrics_listen())
      RETURN_IF_ERROR(StartMetrics().status());
    wire::Handover result;
    result.set_config_text(config_text);
    result.mutable_probes()->Add(inventory->probes.begin(), inventory->probes.end());
    return succession_.PassTrial(std::move(result));
  }

  absl::Status Serve() {
    RETURN_IF_ERROR(FindDevices());
    ASSIGN_OR_RETURN(authority_, Authority::Open(state_, *started_, records_, inherited_));
    std::unique_ptr<TlsListener> remote;
    const Core core = {
        settings_,
        hardware_,
        jobs_,
        placement_,
        line_,
        mover_,
        *authority_,
        records_,
        [this](const Account& account) {
          pool_.Expect(account);
          pool_loop_.Wake();
        },
        [this] { return ReviewSettings(options_, *started_, *settings_.Get()); },
        std::bind_front(&Daemon::AskForRestart, this),
        inherited_.restarts(),
        [&] { return remote ? PublicAddress(options_.listen, remote->port()) : ""; }};
    const absl::StatusOr<std::shared_ptr<void>> metrics = StartMetrics();
    // After a restart, that is no reason to end jobs.
    if (!succession_.is_restart()) RETURN_IF_ERROR(metrics.status());
    if (!metrics.ok()) Log(Message(metrics.status()));
    if (!options_.listen.empty()) {
      ASSIGN_OR_RETURN(remote, TlsListener::Create(core, options_.listen, inherited_));
      Log("listening with mutual TLS on " + BoundAddress(options_.listen, remote->port()));
    }
    ASSIGN_OR_RETURN(const auto local,
                     LocalListener::Create(core, options_.socket, inherited_.unix_sockets()));

    TakeOverJobs();
    if (!options_.kubelet.empty()) {
      node_.emplace(core, options_.kubelet,
                    std::filesystem::absolute(options_.socket).replace_filename("pods"));
      // Paused jobs have been taken over, and must not end for this.
      if (const absl::Status served = node_->sockets().Start(inherited_); !served.ok())
        Log(Message(served));
      node_loop_.Start([this] { return node_->Tick(); });
    }
    records_loop_.Start([this] { return KeepRecords(); });
    resume_loop_.Start([this] { return ResumeJobs(); });
    arbiter_loop_.Start([this] { return arbiter_.Tick(); });
    watchdog_loop_.Start([this] { return watchdog_.Tick(); });
    pool_loop_.Start([this] { return MaintainPool(); });
    upkeep_loop_.Start([this] { return Upkeep(); });
    if (remote) remote->Start();
    local->Start();
    Log("ready on " + options_.socket);
    sd_notify(0, "READY=1");

    const sigset_t signals = HandledSignals();
    for (int signal = 0; signal != SIGTERM && signal != SIGINT;) {
      signal = TEMP_FAILURE_RETRY(sigwaitinfo(&signals, nullptr));
      if (signal == SIGHUP && Reload(options_, *started_, settings_)) {
        watchdog_loop_.Wake();
        pool_loop_.Wake();
      }
      if (auto passed = signal == kRestartSignal ? trials_.Passed() : std::nullopt)
        Restart(*std::move(passed), *local, remote.get());
    }
    local->ReportNotServing();
    if (remote) remote->ReportNotServing();
    Stop(core);
    return absl::OkStatus();
  }

 private:
  void StopLoops() {
    for (Loop* loop : {&arbiter_loop_, &watchdog_loop_, &pool_loop_, &upkeep_loop_, &records_loop_,
                       &resume_loop_, &node_loop_})
      loop->Stop();
  }

  absl::StatusOr<std::shared_ptr<void>> StartMetrics() {
    if (started_->metrics_listen.empty()) return nullptr;
    return ServeMetrics(started_->metrics_listen, settings_, hardware_, jobs_, line_);
  }

  void TakeOverJobs() {
    if (succession_.is_restart()) {
      settings_.drained_devices = inherited_.drained_devices();
      jobs_.Inherit(inherited_, line_.Inherit(inherited_));
      Log(absl::StrCat("restarted as version ", kVersion, ", with ", inherited_.jobs_size(),
                       " jobs"));
    } else {
      records_.SkipRecordedIds();
      mover_.Unshelve();
    }
    // After a restart, jobs that are coming back need the processor more.
    pool_.Expect({UserName(geteuid())}, succession_.is_restart() ? 500ms : 0ms);
  }

  absl::Status AskForRestart(const Watcher& watcher) {
    if (options_.is_private)
      return absl::FailedPreconditionError("a private daemon does not restart");
    RETURN_IF_ERROR(trials_.Run(started_->metrics_listen, watcher));
    kill(getpid(), kRestartSignal);
    return absl::OkStatus();
  }

  // Until the jobs are frozen, they notice nothing.
  [[noreturn]] void Restart(wire::Handover handover, LocalListener& local, TlsListener* remote) {
    stopping_ = true;
    mover_.Close("the daemon is restarting");
    for (Loop* loop : {&pool_loop_, &upkeep_loop_, &records_loop_, &resume_loop_, &node_loop_})
      loop->Stop();
    pool_.Clear();
    Succession::CloseAllAtExec();
    local.Bequeath(*handover.mutable_unix_sockets());
    if (node_) node_->sockets().Bequeath(handover);
    if (remote != nullptr) remote->Bequeath(handover);
    jobs_.Close();
    // For the replies that are on their way.
    std::this_thread::sleep_for(20ms);
    // A job may have started since the trial.
    trials_.DescribeDevices(handover).IgnoreError();
    handover.set_restarts(inherited_.restarts() + 1);
    handover.set_drained_devices(settings_.drained_devices);
    StopLoops();
    line_.Bequeath(handover);
    jobs_.Bequeath(handover);
    authority_->Bequeath(handover);
    main_thread_.Post([&] {
      Log(Message(succession_.Become(std::move(handover))));
      _exit(1);
    });
    while (true) pause();
  }

  absl::Status FindDevices() {
    std::optional<Probes> known;
    if (succession_.is_restart() || inherited_.keeps_probes())
      known.emplace(inherited_.probes().begin(), inherited_.probes().end());
    const auto start = [&] {
      return hardware_.Start(
          [this](const gpu::PciAddress& card, const std::string& cause) {
            for (const auto& job : jobs_.Running()) {
              if (job->UsesCard(card)) job->End(cause);
            }
            pool_loop_.Wake();
          },
          known, {inherited_.device_names().begin(), inherited_.device_names().end()});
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
    for (const Loop* loop : {&arbiter_loop_, &watchdog_loop_, &pool_loop_, &records_loop_})
      loop->Wake();
  }

  std::chrono::milliseconds MaintainPool() {
    if (!stopping_) pool_.Maintain();
    const RunningJobs running = jobs_.Running();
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
    for (const auto& [tenant, used] : in_use) {
      const uint64_t limit = settings_.Get()->cache_size * (used ? 2 : 1);
      TrimCache(state_.CacheOf(tenant), limit);
      TrimCachesSetAside(state_.CacheOf(tenant), limit);
    }
  }

  std::chrono::milliseconds KeepRecords() {
    if (charge_check_.Due()) jobs_.ChargeAll();
    authority_->Save().IgnoreError();
    records_.Flush();
    // Jobs that end in quick succession share a write.
    std::this_thread::sleep_for(20ms);
    return 1s;
  }

  std::chrono::milliseconds ResumeJobs() {
    mover_.ResumeAfterStop([this](const wire::Stage&) { return !stopping_; });
    const auto is_awaited = [](const auto& job) { return job->resumes_itself.load(); };
    return std::ranges::any_of(jobs_.All(), is_awaited) ? 50ms : kForever;
  }

  void Stop(const Core& core) {
    sd_notify(0, "STOPPING=1");
    stopping_ = true;
    resume_loop_.Stop();
    if (node_) node_->Withdraw();
    StopJobs(core, options_.is_private ? 0ms : settings_.Get()->drain_time,
             [signals = HandledSignals()](std::chrono::milliseconds wait) {
               const timespec moment = absl::ToTimespec(absl::FromChrono(wait));
               const int signal = sigtimedwait(&signals, nullptr, &moment);
               return signal == SIGTERM || signal == SIGINT;
             });
    for (Loop* loop : {&upkeep_loop_, &records_loop_, &node_loop_}) loop->Stop();
    records_.ReleaseReserve();
    if (const absl::Status saved = authority_->Save(); !saved.ok())
      Log("a revocation is lost, and must be made again: " + Message(saved));
    records_.Flush(true);
    // The thread of a job whose worker is stuck would outlive the table.
    if (!jobs_.AwaitEmpty(0ms)) _exit(1);
    node_.reset();
    TrimCaches();
    Log("stopped");
  }

  const Options& options_;
  const Succession& succession_;
  const wire::Handover& inherited_;
  SerialExecutor& main_thread_;
  std::atomic<bool> stopping_ = false;
  Settings settings_;
  // For what a reload does not change.
  const std::shared_ptr<const Config> started_ = settings_.Get();
  const StateFolder state_;
  Records records_;
  std::unique_ptr<Authority> authority_;
  Launcher launcher_;
  Hardware hardware_;
  WorkerPool pool_;
  JobTable jobs_;
  Placement placement_{settings_, hardware_, jobs_};
  WaitingLine line_{settings_, hardware_, jobs_, placement_};
  Mover mover_{settings_, hardware_,  pool_,
               jobs_,     placement_, options_.is_private ? "" : state_.path() / "paused"};
  Trials trials_{succession_, hardware_, jobs_, stopping_};
  Arbiter arbiter_;
  Watchdog watchdog_;
  std::optional<KubernetesNode> node_;
  Loop arbiter_loop_;
  Loop watchdog_loop_;
  Loop pool_loop_;
  Loop upkeep_loop_;
  Loop records_loop_;
  Loop resume_loop_;
  Loop node_loop_;
  Every charge_check_{900ms};
  Every cache_check_{3s};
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

absl::Status Run(const Options& options, char** arguments) {
  const sigset_t signals = HandledSignals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  PrepareForManyDescriptors();
  ASSIGN_OR_RETURN(const Succession succession, Succession::Begin(arguments));
  const bool is_trial = succession.inherited().is_trial();
  // Never undone: endpoints come and go, and gRPC's shutdown can wait ten seconds for a poller.
  grpc_init();
  if (options.is_private || is_trial) KeepQuiet();

  // After a trial, the file may have changed again.
  ASSIGN_OR_RETURN(const std::string text, succession.is_restart() || options.config.empty()
                                               ? succession.inherited().config_text()
                                               : ReadConfig(options.config));
  ASSIGN_OR_RETURN(Config config, ReviewedConfig(text, options));
  // Its one program has no neighbour, and should not wait for a measurement.
  if (options.is_private && !config.turns) config.turns = false;
  if (config.sandbox && geteuid() == 0) RETURN_IF_ERROR(WorkerUser(config.worker_user).status());
  ASSIGN_OR_RETURN(std::vector<std::string> drivers, ChooseDrivers(options.drivers));
  ASSIGN_OR_RETURN(StateFolder state,
                   StateFolder::Open(options.state_dir, !options.is_private && !is_trial));
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(options.socket).parent_path(), ignored);
  ASSIGN_OR_RETURN(
      const Fd lock,
      is_trial ? Fd() : LockAgainstOtherDaemons(options.socket + ".lock", options.socket));

  absl::Status served;
  SerialExecutor main_thread("clutchd");
  main_thread.RunDuring([&] {
    Daemon daemon(options, succession, main_thread, std::move(config), std::move(state),
                  std::move(drivers));
    served = is_trial ? daemon.StandTrial(text) : daemon.Serve();
  });
  return served;
}

}  // namespace clutch::daemon

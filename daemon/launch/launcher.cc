#include "daemon/launch/launcher.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <future>

#include "absl/strings/match.h"
#include "daemon/config/log.h"
#include "daemon/config/users.h"
#include "daemon/launch/build_cache.h"
#include "daemon/launch/child.h"

namespace clutch::daemon {
namespace {

constexpr size_t kErrorLogBytes = size_t{1} << 20;

// The daemon's variables that mean something to a driver or its loader.
constexpr absl::string_view kPassedVariables[] = {"AMD_",
                                                  "CUDA_",
                                                  "GPU_",
                                                  "HSA_",
                                                  "MESA_",
                                                  "OCL_",
                                                  "POCL_",
                                                  "ROC",
                                                  "RUSTICL_",
                                                  "CLOVER_",
                                                  "LD_LIBRARY_PATH=",
                                                  "ASAN_OPTIONS=",
                                                  "UBSAN_OPTIONS="};

std::vector<std::string> WorkerEnvironment(const Config& config) {
  std::map<std::string, std::string> variables = config.worker_environment;
  variables.emplace("PATH", "/usr/bin:/bin");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view text = *entry;
    const size_t equals = text.find('=');
    if (std::ranges::any_of(kPassedVariables,
                            [&](auto prefix) { return absl::StartsWith(text, prefix); })) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  // Rusticl offers no AMD card unless it is told to.
  variables.emplace("RUSTICL_ENABLE", "radeonsi");
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

// All that the child needs, made ready before the clone: a copy of a threaded process may not
// allocate.
struct ChildPlan {
  std::string program;
  std::vector<char*> environment;
  // They become its descriptors 0, 1, ...
  std::array<int, 5> fds;
  std::vector<std::pair<const char*, std::string>> id_maps;
  // Of its cgroup, if it has one.
  Fd procs_file;
};

[[noreturn]] void FailInChild(int errors, const char* what, int status) {
  const char* reason = strerrordesc_np(errno);
  for (const char* part : {what, ": ", reason}) {
    if (write(errors, part, strlen(part)) < 0) break;
  }
  _exit(status);
}

[[noreturn]] void BecomeWorker(ChildPlan& plan) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  if (plan.procs_file && write(plan.procs_file.get(), "0", 1) < 0)
    FailInChild(plan.fds[STDERR_FILENO], "cannot join its cgroup", 1);
  for (const auto& [path, content] : plan.id_maps) {
    if (write(open(path, O_WRONLY), content.data(), content.size()) < 0)
      FailInChild(plan.fds[STDERR_FILENO], path, WorkerProcess::kNoNamespacesStatus);
  }
  const int count = plan.fds.size();
  for (int& fd : plan.fds) fd = fcntl(fd, F_DUPFD, count);
  for (int target = 0; target < count; ++target) dup2(plan.fds[target], target);
  close_range(count, ~0U, 0);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  char* const arguments[] = {plan.program.data(), nullptr};
  execve(arguments[0], arguments, plan.environment.data());
  FailInChild(STDERR_FILENO, arguments[0], 127);
}

}  // namespace

bool Launcher::CanCacheOnDisk() const { return HasRoomForCache(state_.path() / "cache"); }

bool Launcher::HasCurrentCache(const WorkerProcess& worker, const std::string& tenant) const {
  return CanCacheOnDisk() ? IsCurrentCache(worker.cache_, state_.CacheOf(tenant)) : !worker.cache_;
}

void Launcher::DistrustCache(const WorkerProcess& worker, const std::string& tenant) const {
  if (SetCacheAside(worker.cache_, state_.CacheOf(tenant)))
    Log(absl::StrCat("the build cache of ", tenant, " begins anew, in case it caused a crash"));
}

absl::Status Launcher::CompleteSetup(wire::WorkerSetup& setup, const std::string& tenant,
                                     WorkerProcess& worker) const {
  const std::shared_ptr<const Config> config = settings_.Get();
  if (!sandboxes_) {
    setup.clear_sandbox();
    ASSIGN_OR_RETURN(TemporaryFolder scratch, TemporaryFolder::Create());
    setup.set_scratch_folder(worker.scratch_.emplace(std::move(scratch)).path());
  } else {
    for (const std::string& path : config->worker_paths)
      setup.mutable_sandbox()->add_read_only_paths(path);
    if (geteuid() == 0) {
      ASSIGN_OR_RETURN(const User user, WorkerUser(config->worker_user));
      setup.mutable_sandbox()->set_uid(user.uid);
      setup.mutable_sandbox()->set_gid(user.gid);
    }
  }
  if (tenant.empty() || !CanCacheOnDisk()) return absl::OkStatus();

  const std::filesystem::path cache = state_.CacheOf(tenant);
  const uid_t owner = setup.sandbox().has_uid() ? setup.sandbox().uid() : geteuid();
  struct stat folder = {};
  if (lstat(cache.c_str(), &folder) == 0 && folder.st_uid != owner) TrimCache(cache, 0);
  mkdir(cache.c_str(), 0700);
  if (lchown(cache.c_str(), owner, -1) == 0) worker.cache_ = HoldCache(cache);
  if (worker.cache_) setup.set_cache_folder(cache);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> Launcher::Launch(wire::WorkerSetup setup,
                                                                const std::string& tenant) {
  auto worker = std::make_unique<WorkerProcess>();
  RETURN_IF_ERROR(CompleteSetup(setup, tenant, *worker));
  ASSIGN_OR_RETURN(auto control, PacketSocketPair());
  ASSIGN_OR_RETURN(Fd page, CreateSharedFile("clutch-status", worker::kStatusPageBytes));
  RETURN_IF_ERROR(worker->MapStatusPage(std::move(page)));
  ASSIGN_OR_RETURN(worker->errors_,
                   CreateSharedFile("clutch-errors", std::min(kErrorLogBytes, LargestFileBytes())));
  worker->control_ = std::move(control.first);
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));

  static_assert(worker::kControlFd == 3 && worker::kStatusPageFd == 4);
  ChildPlan plan = {.program = program_,
                    .fds = {null.get(), null.get(), worker->errors_.get(), control.second.get(),
                            worker->status_file_.get()}};
  std::vector<std::string> environment = WorkerEnvironment(*settings_.Get());
  plan.environment = PointersTo(environment);
  worker->cgroup_ = cgroups_.Create();
  if (worker->cgroup_)
    plan.procs_file = Fd(open(worker->cgroup_->procs_file().c_str(), O_WRONLY | O_CLOEXEC));
  uint64_t flags = CLONE_PIDFD | SIGCHLD;
  if (worker->sandboxed())
    flags |= CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
  if (worker->sandboxed() && geteuid() != 0) {
    flags |= CLONE_NEWUSER;
    plan.id_maps = {{"/proc/self/setgroups", "deny"},
                    {"/proc/self/uid_map", absl::StrCat("0 ", geteuid(), " 1")},
                    {"/proc/self/gid_map", absl::StrCat("0 ", getegid(), " 1")}};
  }

  const auto start = std::make_shared<std::packaged_task<absl::Status()>>([&] {
    int pidfd = -1;
    worker->pid_ = static_cast<pid_t>(syscall(SYS_clone, flags, nullptr, &pidfd, nullptr, nullptr));
    if (worker->pid_ == 0) BecomeWorker(plan);
    if (worker->pid_ > 0) {
      worker->pidfd_ = Fd(pidfd);
      return absl::OkStatus();
    }
    if (!worker->sandboxed() || errno == EAGAIN || errno == ENOMEM)
      return SystemError("cannot start a worker");
    return absl::PermissionDeniedError(Message(SystemError("cannot create namespaces")));
  });
  std::future<absl::Status> started = start->get_future();
  starter_.Post([start] { (*start)(); });
  RETURN_IF_ERROR(started.get());
  worker->AdjustOomScore(0);
  wire::ToWorker first;
  *first.mutable_setup() = std::move(setup);
  // If it is gone already, its end tells why.
  worker->Send(first).IgnoreError();
  return worker;
}

}  // namespace clutch::daemon

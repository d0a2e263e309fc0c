#include "daemon/launch/worker_process.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "absl/strings/ascii.h"
#include "daemon/launch/child.h"
#include "daemon/launch/host_memory.h"
#include "daemon/launch/kernel_files.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

// Leaves the process unreaped.
siginfo_t AwaitEnd(pid_t pid) {
  siginfo_t end = {};
  TEMP_FAILURE_RETRY(waitid(P_PID, pid, &end, WEXITED | WNOWAIT));
  return end;
}

// The first process of a namespace cannot signal itself, so a worker exits as a shell would.
int SignalOf(const siginfo_t& end) {
  return end.si_code == CLD_EXITED ? end.si_status - 128 : end.si_status;
}

}  // namespace

absl::Status WorkerProcess::MapStatusPage(Fd file) {
  status_file_ = std::move(file);
  ASSIGN_OR_RETURN(status_page_, Mapping::Shared({&status_file_, 1}, worker::kStatusPageBytes));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Inherit(
    const wire::Handover::Worker& from) {
  auto worker = std::make_unique<WorkerProcess>();
  worker->pid_ = static_cast<pid_t>(from.pid());
  worker->pidfd_ = daemon::Inherit(from.pidfd());
  worker->control_ = daemon::Inherit(from.control());
  worker->errors_ = daemon::Inherit(from.errors());
  if (from.has_cache_folder()) worker->cache_ = daemon::Inherit(from.cache_folder());
  if (from.has_scratch_folder()) worker->scratch_.emplace(from.scratch_folder());
  if (from.has_cgroup_folder())
    worker->cgroup_ = std::make_unique<WorkerCgroup>(from.cgroup_folder());
  RETURN_IF_ERROR(worker->MapStatusPage(daemon::Inherit(from.status_page())));
  return worker;
}

void WorkerProcess::Bequeath(wire::Handover::Worker& to) const {
  to.set_pid(pid_);
  to.set_pidfd(daemon::Bequeath(pidfd()));
  to.set_control(daemon::Bequeath(control()));
  to.set_errors(daemon::Bequeath(errors_.get()));
  to.set_status_page(daemon::Bequeath(status_file_.get()));
  if (cache_) to.set_cache_folder(daemon::Bequeath(cache_.get()));
  if (scratch_) to.set_scratch_folder(scratch_->path());
  if (cgroup_) to.set_cgroup_folder(cgroup_->folder());
}

WorkerProcess::~WorkerProcess() {
  if (pid_ < 0) return;
  Signal(SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

absl::Status WorkerProcess::Send(const wire::ToWorker& message, std::span<const int> fds) const {
  RETURN_IF_ERROR(SendPacket(control(), message.SerializeAsString(), fds));
  status().control_pending = true;
  return absl::OkStatus();
}

absl::StatusOr<wire::FromWorker> WorkerProcess::Receive(std::chrono::milliseconds timeout,
                                                        std::vector<Fd>* fds) const {
  ASSIGN_OR_RETURN(Packet packet, AwaitPacket(control(), timeout));
  if (fds != nullptr) *fds = std::move(packet.fds);
  wire::FromWorker message;
  if (!message.ParseFromString(packet.bytes))
    return absl::DataLossError("its worker sent a malformed message");
  return message;
}

void WorkerProcess::Wake() const {
  wire::ToWorker message;
  message.set_wake(true);
  // One that has not read the last has no need of another, and a full socket would lose answers.
  int unread = 0;
  if (ioctl(control(), SIOCOUTQ, &unread) != 0 || unread == 0) Send(message).IgnoreError();
}

void WorkerProcess::Signal(int signal) const {
  // It is not reaped before this object ends, so the id cannot be another process's.
  kill(pid_, signal);
  kill(-pid_, signal);
}

void WorkerProcess::AdjustOomScore(uint64_t thousandths) const {
  // A little more, so that even the smallest worker goes before the daemon.
  static const int64_t least =
      std::max<int64_t>(static_cast<int64_t>(KernelFile("/proc/self/oom_score_adj").number()), 0) +
      5;
  WriteKernelFile(absl::StrCat("/proc/", pid_, "/oom_score_adj"),
                  std::min<uint64_t>(least + thousandths, 1000));
}

bool WorkerProcess::crashed() const {
  // A compiler that meets a fatal error exits by itself.
  const siginfo_t end = AwaitEnd(pid_);
  return end.si_status != 0 && SignalOf(end) != SIGKILL && SignalOf(end) != SIGTERM;
}

bool WorkerProcess::failed_to_enter_namespaces() const {
  const siginfo_t end = AwaitEnd(pid_);
  return end.si_code == CLD_EXITED && end.si_status == kNoNamespacesStatus;
}

std::string WorkerProcess::DescribeEnd() const {
  const siginfo_t end = AwaitEnd(pid_);
  const bool exited = end.si_code == CLD_EXITED;
  if (exited && end.si_status == 0) return "";
  if (!exited && end.si_status == SIGKILL &&
      (cgroup_ ? cgroup_->RanOutOfMemory() : MemoryRanOutLately()))
    return "memory ran out, and the kernel killed its worker";
  const char* signal = sigabbrev_np(SignalOf(end));
  std::string description =
      signal == nullptr          ? absl::StrCat("its worker exited with status ", end.si_status)
      : end.si_status == SIGKILL ? "its worker was killed (SIGKILL)"
                                 : absl::StrCat("its worker crashed (SIG", signal, ")");
  if (const std::string words = LastWords(errors_, 300); !words.empty())
    absl::StrAppend(&description, ": ", Printable(words, 400));
  return description;
}

}  // namespace clutch::daemon

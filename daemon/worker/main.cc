// clutch-worker: holds one job's driver objects. Only clutchd starts it.
#include "daemon/worker/abi/prompt_thread.h"
#include "daemon/worker/session/session.h"
#include "daemon/worker/session/startup.h"
#include "proto/base/text.h"

namespace clutch::worker {
namespace {

// Never unwinds a session: releasing a driver's objects can wait for a kernel that does not end.
[[noreturn]] void Exit(const DaemonLink& daemon, const absl::Status& status) {
  if (!status.ok()) {
    wire::FromWorker message;
    if (absl::IsPermissionDenied(status)) {
      message.set_sandbox_failure(Message(status));
    } else {
      message.set_fatal(Message(status));
    }
    daemon.Send(message);
  }
  _exit(status.ok() ? 0 : 1);
}

absl::StatusOr<Mapping> MapStatusPage() {
  const Fd file(kStatusPageFd);
  return Mapping::Shared({&file, 1}, kStatusPageBytes);
}

absl::Status Work(DaemonLink& daemon) {
  ASSIGN_OR_RETURN(const FromDaemon received, daemon.Receive(kForever));
  const wire::ToWorker& first = received.message;
  RETURN_IF_ERROR(PrepareProcess(first.setup()));
  wire::FromWorker ready;
  ready.mutable_ready();
  if (!first.setup().probe().empty()) {
    ASSIGN_OR_RETURN(*ready.mutable_ready(),
                     DescribeDriver(first.setup().probe(), first.setup().probes_turns()));
  }
  ASSIGN_OR_RETURN(std::vector<Device> devices, LoadDevices(first.setup()));
  daemon.Send(ready);
  if (devices.empty()) return absl::OkStatus();
  WarmUp(devices.front(), daemon.socket());

  ASSIGN_OR_RETURN(FromDaemon job, daemon.Receive(kForever));
  const wire::Assignment& assignment = job.message.assignment();
  ASSIGN_OR_RETURN(Channel channel, Channel::Open(std::move(job.fds)));
  Session session(AsAssigned(std::move(devices), assignment), std::move(channel), daemon);
  WakePromptly();
  const absl::Status restored = assignment.restores() ? session.Restore() : absl::OkStatus();
  Exit(daemon, restored.ok() ? session.Run() : restored);
}

}  // namespace
}  // namespace clutch::worker

int main() {
  using namespace clutch;
  const auto page = worker::MapStatusPage();
  if (!page.ok()) {
    PrintLine("clutch-worker", "only clutchd can start this program");
    return 2;
  }
  worker::DaemonLink daemon(worker::kControlFd,
                            *reinterpret_cast<worker::StatusPage*>(page->data()));
  worker::Exit(daemon, worker::Work(daemon));
}

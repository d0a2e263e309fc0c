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
  return Mapping::Shared({&file, 1}, sizeof(StatusPage));
}

absl::Status Work(DaemonLink& daemon) {
  ASSIGN_OR_RETURN(const wire::ToWorker first, daemon.Receive(kForever));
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

  std::vector<Fd> fds;
  RETURN_IF_ERROR(daemon.Receive(kForever, &fds).status());
  ASSIGN_OR_RETURN(Channel channel, Channel::Open(std::move(fds)));
  Session session(std::move(devices), std::move(channel), daemon);
  WakePromptly();
  Exit(daemon, session.Run());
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

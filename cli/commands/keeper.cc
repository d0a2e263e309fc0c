#include "cli/commands/keeper.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "proto/base/text.h"

namespace clutch::cli {

// The keeper is a grandchild, so that the program finds no child that it did not start.
absl::StatusOr<std::string> StartKeeper(const Keeper& keeper) {
  const Fd self = OpenProcess(getpid());
  if (!self) return SystemError("pidfd_open");
  ASSIGN_OR_RETURN(auto report, PacketSocketPair());
  const pid_t child = fork();
  if (child < 0) return SystemError("fork");
  if (child == 0) {
    if (fork() == 0) {
      // Out of the terminal's reach: the program decides what Ctrl-C means.
      setsid();
      const Fd null(open("/dev/null", O_RDWR));
      dup2(null.get(), STDIN_FILENO);
      dup2(null.get(), STDOUT_FILENO);
      const absl::Status kept = keeper(self, report.second);
      if (!kept.ok()) PrintLine("clutch", Message(kept));
    }
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  report.second = Fd();
  ASSIGN_OR_RETURN(Packet packet, AwaitPacket(report.first.get(), kForever));
  return std::move(packet.bytes);
}

}  // namespace clutch::cli

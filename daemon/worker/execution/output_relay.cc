#include "daemon/worker/execution/output_relay.h"

#include <fcntl.h>

#include "proto/commands.pb.h"
#include "proto/protocol.h"

namespace clutch::worker {

bool OutputRelay::Relay() {
  std::fflush(stdout);
  const off_t end = lseek(STDOUT_FILENO, 0, SEEK_CUR);
  while (relayed_ < end) {
    std::string text(std::min<size_t>(end - relayed_, kMaxPayloadBytes), '\0');
    if (!channel_.HasRoom(text.size())) return false;
    const ssize_t size = pread(STDOUT_FILENO, text.data(), text.size(), relayed_);
    if (size <= 0) break;
    wire::Reply reply;
    reply.mutable_output();
    channel_.Send(reply, size, [&](char* to) { text.copy(to, size); });
    relayed_ += size;
    fallocate(STDOUT_FILENO, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, relayed_);
  }
  return true;
}

}  // namespace clutch::worker

#include "client/link/stream.h"

#include <thread>

#include "proto/protocol.h"

namespace clutch::link {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

absl::Status Attach(const Server::Channel& channel, const std::string& ticket, Bridge& bridge) {
  grpc::ClientContext context;
  context.AddMetadata(kTicketMetadata, ticket);
  const auto stub = wire::Jobs::NewStub(channel);
  const auto stream = stub->Attach(&context);
  absl::Status status =
      bridge.Run({.read = [&](auto* buffer) { return stream->Read(buffer); },
                  .write = [&](const auto& buffer) { return stream->Write(buffer); },
                  .cancel = [&] { context.TryCancel(); }});
  stream->WritesDone();
  // Finish() waits for every message to be read. The next stream gets these again.
  for (grpc::ByteBuffer unread; stream->Read(&unread);) {
  }
  status.Update(FromGrpc(stream->Finish()));
  return status;
}

// Returns the cause of the job's end.
std::string AttachUntilEnd(const Server& server, Server::Channel channel,
                           const wire::OpenReply& job, Bridge& bridge) {
  const std::chrono::milliseconds grace(job.grace_ms());
  Clock::time_point broken_at = Clock::now();
  while (true) {
    const uint64_t opened = bridge.streams_opened();
    const absl::Status status = Attach(channel, job.ticket(), bridge);
    const bool reached = bridge.streams_opened() != opened;
    if (reached) broken_at = Clock::now();
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return Message(status);
    // A stream that is cut loses its status. Even if the job is over, the next one gets the cause.
    if (!reached && Clock::now() >= broken_at + grace)
      return "the connection to the daemon was lost: " + Message(status);
    if (!reached) std::this_thread::sleep_for(100ms);
    // A new channel, since the old one would wait out its back-off. Each gets more time.
    const auto connect_time = kKeepaliveMs * 1ms + (Clock::now() - broken_at) / 2;
    if (auto fresh = server.Connect(std::chrono::ceil<std::chrono::milliseconds>(connect_time));
        fresh.ok())
      channel = *std::move(fresh);
  }
}

}  // namespace

void CarryStream(const Server& server, Server::Channel channel, const wire::OpenReply& job,
                 Bridge& bridge, const Fd& program) {
  // The rings alone would not show the program's end if a child had inherited them.
  const std::jthread watcher([&] {
    AwaitReadable(program.get(), kForever);
    bridge.Close();
  });
  const std::string cause = AttachUntilEnd(server, std::move(channel), job, bridge);
  SendPacket(program.get(), cause).IgnoreError();
  shutdown(program.get(), SHUT_RDWR);
}

}  // namespace clutch::link

#include "client/link/stream.h"

#include <thread>

#include "proto/protocol.h"
#include "proto/transport/bulk_stream.h"
#include "proto/transport/grpc_stream.h"

namespace clutch::link {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

absl::Status AttachWithGrpc(const Server::Channel& channel, const std::string& ticket,
                            Bridge& bridge) {
  grpc::ClientContext context;
  context.AddMetadata(kTicketMetadata, ticket);
  const auto stub = wire::Jobs::NewStub(channel);
  const auto stream = stub->Attach(&context);
  absl::Status status =
      GrpcStream{.read = [&](auto* buffer) { return stream->Read(buffer); },
                 .write = [&](const auto& buffer) { return stream->Write(buffer); },
                 .cancel = [&] { context.TryCancel(); }}
          .Carry(bridge);
  stream->WritesDone();
  // Finish() waits for every message to be read. The next stream gets these again.
  for (grpc::ByteBuffer unread; stream->Read(&unread);) {
  }
  status.Update(FromGrpc(stream->Finish()));
  return status;
}

// Returns the cause of the job's end.
std::string AttachUntilEnd(const Attach& attach, const wire::OpenReply& job, Bridge& bridge) {
  const std::chrono::milliseconds grace(job.grace_ms());
  Clock::time_point broken_at = Clock::now();
  while (true) {
    const uint64_t opened = bridge.streams_opened;
    // Each attempt gets more time.
    const auto connect_time = kKeepaliveMs * 1ms + (Clock::now() - broken_at) / 2;
    const absl::Status status =
        attach(job.ticket(), bridge, std::chrono::ceil<std::chrono::milliseconds>(connect_time));
    const bool reached = bridge.streams_opened != opened;
    if (reached) broken_at = Clock::now();
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return Message(status);
    // A stream that is cut loses its status. Even if the job is over, the next one gets the cause.
    if (!reached && Clock::now() >= broken_at + grace)
      return "the connection to the daemon was lost: " + Message(status);
    if (!reached) std::this_thread::sleep_for(100ms);
  }
}

}  // namespace

Attach OverGrpc(const Server& server, Server::Channel channel) {
  return [&server, channel = std::move(channel), first = true](
             const std::string& ticket, Bridge& bridge,
             std::chrono::milliseconds connect_time) mutable {
    // A new channel, since the old one would wait out its back-off.
    if (!std::exchange(first, false)) channel = server.Connect(connect_time).value_or(channel);
    return AttachWithGrpc(channel, ticket, bridge);
  };
}

Attach OverBulkConnections(BulkDialer& dialer) {
  return [&dialer](const std::string& ticket, Bridge& bridge,
                   std::chrono::milliseconds connect_time) -> absl::Status {
    ASSIGN_OR_RETURN(const auto tls, dialer.Dial(connect_time));
    return BulkStream(*tls).Attach(ticket, bridge);
  };
}

void CarryStream(const Attach& attach, const wire::OpenReply& job, Bridge& bridge,
                 const Fd& program) {
  // The rings alone would not show the program's end if a child had inherited them.
  const std::jthread watcher([&] {
    AwaitReadable(program.get(), kForever);
    bridge.Close();
  });
  const std::string cause = AttachUntilEnd(attach, job, bridge);
  SendPacket(program.get(), cause).IgnoreError();
  shutdown(program.get(), SHUT_RDWR);
}

}  // namespace clutch::link

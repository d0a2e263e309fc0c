#include "client/link/stream.h"

#include <thread>

#include "client/link/move.h"
#include "proto/protocol.h"
#include "proto/transport/bulk_stream.h"
#include "proto/transport/grpc_stream.h"

namespace clutch::link {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLongestConnectTime = 30s;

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
std::string AttachUntilEnd(Home& home, const wire::OpenRequest& request, Bridge& bridge,
                           const Fd& program) {
  Clock::time_point broken_at = Clock::now();
  int failures = 0;
  bool awaits_daemon = false;
  while (true) {
    const uint64_t opened = bridge.streams_opened;
    // Each attempt gets more time.
    const auto connect_time = std::chrono::ceil<std::chrono::milliseconds>(
        kKeepaliveMs * 1ms + (Clock::now() - broken_at) / 2);
    const absl::Status status = home.Attach(bridge, std::min(connect_time, kLongestConnectTime));
    if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return Message(status);
    const bool asked_to_move = status.message() == kMoveNotice;
    if (asked_to_move) {
      if (absl::StatusOr<Home> moved = MoveJob(home, request); moved.ok()) home = *std::move(moved);
    }
    if (bridge.streams_opened != opened || asked_to_move) {
      broken_at = Clock::now();
      failures = 0;
      awaits_daemon = false;
      // A stream that is cut loses its status. Even if the job is over, the next one gets the
      // cause.
      continue;
    }
    awaits_daemon |= status.message() == kAwayNotice;
    const bool patient = awaits_daemon ? !AwaitReadable(program.get(), {})
                                       : Clock::now() < broken_at + home.job.grace_ms() * 1ms;
    // One failure can be a restart's.
    if (++failures > 1 && !patient)
      return "the connection to the daemon was lost: " + Message(status);
    if (failures > 1) std::this_thread::sleep_for(100ms);
  }
}

}  // namespace

absl::Status Home::Attach(Bridge& bridge, std::chrono::milliseconds connect_time) {
  Server::Channel first = std::exchange(channel, nullptr);
  if (dialer) {
    // Nothing is left for gRPC to do, and its keepalive would go on.
    first.reset();
    ASSIGN_OR_RETURN(const auto tls, dialer->Dial(connect_time));
    return BulkStream(*tls).Attach(job.ticket(), bridge);
  }
  // A new channel, since the old one would wait out its back-off.
  const absl::StatusOr<Server::Channel> own = first ? first : server.Connect(connect_time);
  return own.ok() ? AttachWithGrpc(*own, job.ticket(), bridge)
                  : absl::UnavailableError(own.status().message());
}

void CarryStream(Home home, const wire::OpenRequest& request, Bridge& bridge, const Fd& program) {
  // The rings alone would not show the program's end if a child had inherited them.
  const std::jthread watcher([&] {
    AwaitReadable(program.get(), kForever);
    bridge.Close();
  });
  const std::string first_ticket = home.job.ticket();
  std::string cause = AttachUntilEnd(home, request, bridge, program);
  if (home.job.ticket() != first_ticket)
    absl::StrAppend(&cause, " (it had moved, and was job ", home.job.job(), " on ",
                    home.server.address(), ")");
  SendPacket(program.get(), cause).IgnoreError();
  shutdown(program.get(), SHUT_RDWR);
}

}  // namespace clutch::link

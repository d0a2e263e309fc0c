#include "client/connection.h"

#include <grpc/grpc.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "client/process.h"
#include "proto/bridge.h"
#include "proto/files.h"
#include "proto/jobs_lite.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/servers.h"
#include "proto/text.h"

namespace clutch::client {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A daemon may have to start a worker and load its drivers.
constexpr auto kOpenTimeout = 60s;
constexpr size_t kMaxCommandBytes = 1024;

bool grpc_was_running = false;
bool grpc_is_broken = false;

class SharedMemoryCarrier : public Carrier {
 public:
  explicit SharedMemoryCarrier(Fd daemon) : daemon_(std::move(daemon)) {}

  std::string EndCause() override {
    const absl::StatusOr<Packet> cause = AwaitPacket(daemon_.get(), 800ms);
    if (cause.ok()) return cause->bytes;
    return absl::IsDeadlineExceeded(cause.status()) ? "its worker stopped" : "the daemon stopped";
  }
  void Abandon() override { daemon_ = Fd(); }

 private:
  Fd daemon_;
};

class StreamCarrier : public Carrier {
 public:
  StreamCarrier(Server server, Server::Channel channel, const wire::OpenReply& job,
                std::unique_ptr<Bridge> bridge)
      : server_(std::move(server)),
        ticket_(job.ticket()),
        grace_(job.grace_ms()),
        bridge_(std::move(bridge)) {
    StartThread("clutch-stream", [this, channel = std::move(channel)]() mutable {
      ended_.set_value(Carry(std::move(channel)));
      bridge_->Close();
    });
  }

  std::string EndCause() override { return cause_.get(); }
  void Leave() override { cause_.wait_for(500ms); }

 private:
  std::string Carry(Server::Channel channel) {
    Clock::time_point broken_at = Clock::now();
    while (true) {
      const uint64_t opened = bridge_->streams_opened();
      const absl::Status status = Attach(channel);
      const bool reached = bridge_->streams_opened() != opened;
      if (reached) broken_at = Clock::now();
      if (!absl::IsUnavailable(status) && !absl::IsCancelled(status)) return Message(status);
      // A stream that is cut loses its status. Even if the job is over, the next one gets the
      // cause.
      if ((!reached && Clock::now() >= broken_at + grace_) || bridge_->owner_gone())
        return "the connection to the daemon was lost: " + Message(status);
      if (!reached) std::this_thread::sleep_for(100ms);
      // A new channel, since the old one would wait out its back-off.
      if (auto fresh = server_.Connect(); fresh.ok()) channel = *std::move(fresh);
    }
  }

  absl::Status Attach(const Server::Channel& channel) {
    grpc::ClientContext context;
    context.AddMetadata(kTicketMetadata, ticket_);
    // As the generated stub does, but with raw buffers: the bridge encodes segments itself.
    const grpc::internal::RpcMethod method(kAttachMethod,
                                           grpc::internal::RpcMethod::BIDI_STREAMING);
    const std::unique_ptr<grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            channel.get(), method, &context));
    absl::Status status =
        bridge_->Run({.read = [&](auto* buffer) { return stream->Read(buffer); },
                      .write = [&](const auto& buffer) { return stream->Write(buffer); },
                      .cancel = [&] { context.TryCancel(); }});
    stream->WritesDone();
    // Finish() waits for every message to be read. The next stream gets these again.
    for (grpc::ByteBuffer unread; stream->Read(&unread);) {
    }
    status.Update(FromGrpc(stream->Finish()));
    return status;
  }

  const Server server_;
  const std::string ticket_;
  const std::chrono::milliseconds grace_;
  const std::unique_ptr<Bridge> bridge_;
  std::promise<std::string> ended_;
  const std::shared_future<std::string> cause_ = ended_.get_future();
};

absl::StatusOr<OpenedJob> TakeRings(const Server& server, const wire::OpenReply& job) {
  absl::StatusOr<Fd> daemon = ConnectUnix(server.socket_path() + kCompanionSuffix, SOCK_SEQPACKET);
  if (!daemon.ok()) {
    return absl::UnavailableError(Message(daemon.status()) +
                                  "; over a forwarded socket, set CLUTCH_TRANSPORT=grpc");
  }
  RETURN_IF_ERROR(SendPacket(daemon->get(), job.ticket()));
  ASSIGN_OR_RETURN(Packet packet, AwaitPacket(daemon->get(), kOpenTimeout));
  if (packet.fds.empty()) return absl::UnavailableError(packet.bytes);
  ASSIGN_OR_RETURN(ChannelHandle handle, ChannelHandle::FromDescriptors(std::move(packet.fds)));
  ASSIGN_OR_RETURN(Channel channel, Channel::Open(std::move(handle)));
  return OpenedJob{job.job(), std::move(channel),
                   std::make_unique<SharedMemoryCarrier>(*std::move(daemon))};
}

absl::StatusOr<OpenedJob> StartStream(const Server& server, Server::Channel grpc_channel,
                                      const wire::OpenReply& job) {
  ASSIGN_OR_RETURN(auto ends, CreateChannel(kStreamRingBytes));
  ASSIGN_OR_RETURN(Channel channel, Channel::Open(std::move(ends.first)));
  ASSIGN_OR_RETURN(auto bridge, Bridge::Create(std::move(ends.second)));
  return OpenedJob{
      job.job(), std::move(channel),
      std::make_unique<StreamCarrier>(server, std::move(grpc_channel), job, std::move(bridge))};
}

std::unique_ptr<Connection> Contact(Server server, bool named) {
  wire::DescribeRequest request;
  request.set_protocol_version(kProtocolVersion);
  wire::Catalog catalog;
  const auto channel =
      server.Contact([&](const Server::Channel& tried, grpc::ClientContext& context) {
        return wire::Jobs::NewStub(tried)->Describe(&context, request, &catalog);
      });
  if (channel.ok()) {
    // Without a local channel gRPC stops, and the application can fork and still use Clutch.
    return std::make_unique<Connection>(server, std::move(catalog),
                                        server.local() ? nullptr : *channel);
  }
  // Where Clutch is installed and not running, other drivers' programs should not hear of it.
  if (named || !(absl::IsNotFound(channel.status()) || absl::IsUnavailable(channel.status()))) {
    PrintLine("clutch",
              absl::StrCat("cannot use ", server.address(), ": ", channel.status().message()));
  }
  return nullptr;
}

}  // namespace

std::vector<std::unique_ptr<Connection>> Connection::ContactAll() {
  const SignalsBlocked blocked;
  PrepareGrpc();
  std::vector<Server> servers = Server::Configured();
  const bool named = !servers.empty();
  if (!named) servers.push_back(Server::System());
  // The stream's threads run on while the process exits.
  if (!std::ranges::all_of(servers, &Server::local))
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

  std::vector<std::future<std::unique_ptr<Connection>>> attempts;
  attempts.reserve(servers.size());
  for (Server& server : servers) {
    attempts.push_back(std::async(attempts.empty() ? std::launch::deferred : std::launch::async,
                                  Contact, std::move(server), named));
  }
  std::vector<std::unique_ptr<Connection>> connections;
  for (auto& attempt : attempts) {
    if (auto connection = attempt.get()) connections.push_back(std::move(connection));
  }
  return connections;
}

void Connection::NoteFork(bool in_child) {
  if (in_child) {
    grpc_is_broken = grpc_was_running;
  } else {
    grpc_was_running = grpc_is_broken || grpc_is_initialized() != 0;
  }
}

Connection::Connection(const Server& server, wire::Catalog catalog, std::shared_ptr<void> channel)
    : server_(std::make_unique<Server>(server)),
      catalog_(std::move(catalog)),
      channel_(std::move(channel)) {}

Connection::~Connection() = default;

const std::string& Connection::address() const { return server_->address(); }

bool Connection::local() const { return server_->local(); }

bool Connection::shares_memory() const {
  const char* transport = getenv("CLUTCH_TRANSPORT");
  return local() && (transport == nullptr || strcasecmp(transport, "grpc") != 0);
}

absl::StatusOr<OpenedJob> Connection::OpenJob() {
  if (grpc_is_broken) {
    return absl::FailedPreconditionError(
        "this process was forked while its parent had a gRPC connection");
  }
  const SignalsBlocked blocked;
  auto channel = std::static_pointer_cast<grpc::Channel>(std::move(channel_));
  if (!channel) {
    ASSIGN_OR_RETURN(channel, server_->Connect());
  }
  wire::OpenRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_shared_memory(shares_memory());
  request.set_fingerprint(catalog_.fingerprint());
  request.set_command(
      ReadFile("/proc/self/cmdline").value_or(program_invocation_name).substr(0, kMaxCommandBytes));
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kOpenTimeout);
  wire::OpenReply job;
  RETURN_IF_ERROR(FromGrpc(wire::Jobs::NewStub(channel)->Open(&context, request, &job)));
  return request.shared_memory() ? TakeRings(*server_, job)
                                 : StartStream(*server_, std::move(channel), job);
}

}  // namespace clutch::client

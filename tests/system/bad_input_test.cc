// A client that speaks the protocol itself, and gets it wrong.
#include <sys/mman.h>
#include <sys/socket.h>

#include "proto/channel.h"
#include "proto/commands.pb.h"
#include "proto/jobs.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/servers.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

constexpr uint64_t kContext = 100;
constexpr uint64_t kLane = 101;
constexpr uint64_t kBuffer = 102;
constexpr uint64_t kRegion = 103;
constexpr uint64_t kBufferBytes = 64 << 20;

class BadInput : public System {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Start("[tenant.default]\nmemory = '128MiB'"));
    stub = wire::Jobs::NewStub(*Server("unix:" + socket).Connect());
  }
  void TearDown() override {
    EXPECT_TRUE(Solves(Solve()));
    System::TearDown();
  }

  absl::StatusOr<wire::OpenReply> Open(bool shared_memory,
                                       uint32_t version = kProtocolVersion) const {
    wire::DescribeRequest describe;
    describe.set_protocol_version(kProtocolVersion);
    wire::Catalog catalog;
    grpc::ClientContext contexts[2];
    RETURN_IF_ERROR(FromGrpc(stub->Describe(&contexts[0], describe, &catalog)));
    wire::OpenRequest request;
    request.set_protocol_version(version);
    request.set_shared_memory(shared_memory);
    request.set_fingerprint(catalog.fingerprint());
    wire::OpenReply reply;
    RETURN_IF_ERROR(FromGrpc(stub->Open(&contexts[1], request, &reply)));
    return reply;
  }

  // Opens a job that has a context, a lane and a buffer.
  void Begin() {
    companion = *ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET);
    ASSERT_TRUE(SendPacket(companion.get(), Open(true)->ticket()).ok());
    channel.emplace(*Channel::Open(
        *ChannelHandle::FromDescriptors(std::move(AwaitPacket(companion.get(), 30s)->fds))));
    Send([](wire::Request& request) {
      request.mutable_create_context()->set_id(kContext);
      request.mutable_create_context()->add_devices(1);
    });
    Send([](wire::Request& request) {
      request.mutable_create_lane()->set_id(kLane);
      request.mutable_create_lane()->set_context(kContext);
      request.mutable_create_lane()->set_device(1);
    });
    SendBuffer(kBuffer);
  }

  void Send(const std::function<void(wire::Request&)>& fill) {
    wire::Request request;
    fill(request);
    channel->Send(request);
  }
  void SendBuffer(uint64_t id) {
    Send([&](wire::Request& request) {
      request.mutable_create_buffer()->set_id(id);
      request.mutable_create_buffer()->set_context(kContext);
      request.mutable_create_buffer()->set_size(kBufferBytes);
    });
  }
  void SendRegion(uint64_t size, bool shared) {
    Send([&](wire::Request& request) {
      request.mutable_create_region()->set_id(kRegion);
      request.mutable_create_region()->set_size(size);
      request.mutable_create_region()->set_shared(shared);
    });
  }
  void SendRead(uint64_t from, uint64_t to, uint64_t bytes) {
    Send([&](wire::Request& request) {
      request.set_lane(kLane);
      wire::Transfer& transfer = *request.mutable_transfer();
      transfer.mutable_device()->set_memory(kBuffer);
      transfer.mutable_device()->mutable_origin()->set_x(from);
      transfer.mutable_extent()->set_x(bytes);
      transfer.mutable_extent()->set_y(1);
      transfer.mutable_extent()->set_z(1);
      transfer.mutable_host()->set_id(kRegion);
      transfer.mutable_host()->set_offset(to);
    });
  }
  void SendBytes(const std::string& bytes) {
    bytes.copy(channel->out().Reserve(bytes.size()), bytes.size());
    channel->out().Commit(bytes.size());
  }

  std::string EndReason() const {
    const auto packet = AwaitPacket(companion.get(), 60s);
    return packet.ok() ? packet->bytes : packet.status().ToString();
  }

  std::unique_ptr<wire::Jobs::Stub> stub;
  Fd companion;
  std::optional<Channel> channel;
};

TEST_F(BadInput, AnotherProtocolVersionOrAFalseTicket) {
  EXPECT_THAT(Message(Open(true, 99).status()), HasSubstr("protocol 99"));
  companion = *ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET);
  ASSERT_TRUE(SendPacket(companion.get(), std::string(32, 'x')).ok());
  EXPECT_THAT(EndReason(), HasSubstr("does not know this job"));
}

TEST_F(BadInput, MalformedFramesAndAScribbledRing) {
  Begin();
  SendBytes(std::string("\4\0\0\0\0\0\0\0\xff\xff\xff\xff", 12));
  EXPECT_THAT(EndReason(), HasSubstr("malformed"));
  Begin();
  SendBytes(std::string(64, '\xff'));
  EXPECT_THAT(EndReason(), HasSubstr("larger than the protocol allows"));
  Begin();
  channel->out().Commit(uint64_t{1} << 40);
  EXPECT_THAT(EndReason(), HasSubstr("index is out of range"));
}

TEST_F(BadInput, UnknownAndReusedIds) {
  Begin();
  SendBuffer(kBuffer);
  EXPECT_THAT(EndReason(), HasSubstr("the id 102 is reused"));
  Begin();
  Send([](wire::Request& request) { request.set_release(12345); });
  EXPECT_THAT(EndReason(), HasSubstr("the id 12345 is unknown"));
}

TEST_F(BadInput, SizesThatOverflow) {
  Begin();
  SendRegion(4096, false);
  SendRead(UINT64_MAX - 1, 0, 8);
  EXPECT_THAT(EndReason(), HasSubstr("outside its memory object"));
  Begin();
  SendRegion(4096, false);
  SendRead(0, UINT64_MAX - 1, 8);
  EXPECT_THAT(EndReason(), HasSubstr("does not fit its region"));
}

TEST_F(BadInput, MemoryThatCanShrinkOrIsTooSmall) {
  Begin();
  const Fd unsealed(memfd_create("loose", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(unsealed.get(), 4096), 0);
  ASSERT_TRUE(channel->out().SendDescriptor(unsealed.get()).ok());
  SendRegion(4096, true);
  EXPECT_THAT(EndReason(), HasSubstr("not sealed"));
  Begin();
  ASSERT_TRUE(channel->out().SendDescriptor(CreateSharedMemory("small", 4096)->get()).ok());
  SendRegion(8192, true);
  EXPECT_THAT(EndReason(), HasSubstr("smaller than announced"));
}

TEST_F(BadInput, MemoryThatTheWorkerNeverCharged) {
  Begin();
  SendRegion(16 * kBufferBytes, false);
  for (uint64_t i = 0; i < 16; ++i) SendRead(0, i * kBufferBytes, kBufferBytes);
  EXPECT_THAT(EndReason(), HasSubstr("more memory than the tenant's quota"));
}

TEST_F(BadInput, AFloodOfCommandsThatNobodyReads) {
  Begin();
  for (int i = 0; i < 200'000; ++i) {
    Send([](wire::Request& request) {
      request.set_lane(kLane);
      request.set_watched(true);
      request.mutable_marker();
    });
  }
  EXPECT_TRUE(Solves(Solve()));
  EXPECT_EQ(Jobs().size(), 1U);
}

TEST_F(BadInput, AMalformedSegment) {
  grpc::ClientContext context;
  context.AddMetadata(kTicketMetadata, Open(false)->ticket());
  const auto stream = stub->Attach(&context);
  wire::Segment segment;
  segment.set_received(7);
  stream->Write(segment);
  while (stream->Read(&segment)) {
  }
  EXPECT_THAT(stream->Finish().error_message(), HasSubstr("segment is malformed"));
}

TEST_F(BadInput, AFloodOfConnectionsLocksOutOnlyItsUser) {
  std::vector<Fd> flood;
  for (int i = 0; i < 400; ++i) {
    flood.push_back(*ConnectUnix(socket, SOCK_STREAM));
    if (i % 2 == 0) flood.push_back(*ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET));
  }
  EXPECT_TRUE(daemon->Await("connections"));
  if (geteuid() == 0) {
    EXPECT_TRUE(Solves(Solve(kBob)));
  }
  flood.clear();
  EXPECT_TRUE(Eventually([&] { return RunToEnd(Clutch({"ps"})).status == 0; }));
}

}  // namespace
}  // namespace clutch::test

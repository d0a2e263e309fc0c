// A client that speaks the protocol itself, and gets it wrong.
#include <sys/mman.h>
#include <sys/socket.h>

#include "proto/commands.pb.h"
#include "proto/dial/servers.h"
#include "proto/jobs.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/transport/channel.h"
#include "proto/transport/packets.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

constexpr uint64_t kContext = 100;
constexpr uint64_t kLane = 101;
constexpr uint64_t kBuffer = 102;
constexpr uint64_t kRegion = 103;
constexpr uint64_t kFiles = 1;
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

  wire::OpenRequest OpenRequest() const {
    wire::DescribeRequest describe;
    describe.set_protocol_version(kProtocolVersion);
    wire::Catalog catalog;
    grpc::ClientContext context;
    EXPECT_TRUE(stub->Describe(&context, describe, &catalog).ok());
    wire::OpenRequest request;
    request.set_protocol_version(kProtocolVersion);
    request.set_fingerprint(catalog.fingerprint());
    return request;
  }

  // On a new connection to the companion socket.
  std::vector<Fd> Ask(const wire::OpeningRequest& request, wire::OpeningReply& reply) {
    companion = *ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET);
    EXPECT_TRUE(SendMessage(companion.get(), request, {}, 30s).ok());
    return *ReceiveMessage(companion.get(), reply, kMaxCatalogBytes, 30s);
  }

  // Opens a job that has a context, a lane and a buffer.
  void Begin() {
    wire::OpeningRequest opening;
    *opening.mutable_open() = OpenRequest();
    wire::OpeningReply reply;
    channel.emplace(*Channel::Open(*ChannelHandle::FromDescriptors(Ask(opening, reply))));
    Send([](wire::Request& request) {
      request.mutable_call()->mutable_create_context()->set_id(kContext);
      request.mutable_call()->mutable_create_context()->add_devices(1);
    });
    Send([](wire::Request& request) {
      request.mutable_call()->mutable_create_lane()->set_id(kLane);
      request.mutable_call()->mutable_create_lane()->set_context(kContext);
      request.mutable_call()->mutable_create_lane()->set_device(1);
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
      request.mutable_call()->mutable_create_buffer()->set_id(id);
      request.mutable_call()->mutable_create_buffer()->set_context(kContext);
      request.mutable_call()->mutable_create_buffer()->set_size(kBufferBytes);
    });
  }
  void SendRegion(uint64_t size, bool shared) {
    Send([&](wire::Request& request) {
      request.mutable_call()->mutable_create_region()->set_id(kRegion);
      request.mutable_call()->mutable_create_region()->set_size(size);
      request.mutable_call()->mutable_create_region()->set_files(shared ? kFiles : 0);
    });
  }
  void SendRead(uint64_t from, uint64_t to, uint64_t bytes) {
    Send([&](wire::Request& request) {
      request.mutable_command()->set_lane(kLane);
      wire::Transfer& transfer = *request.mutable_command()->mutable_transfer();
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

  wire::Reply NextReply() {
    wire::Reply reply;
    EXPECT_TRUE(Eventually([&] { return *channel->Receive(reply); }));
    return reply;
  }
  // The status that a stream ends with, after this first segment.
  std::string AttachWith(const std::string& ticket, const std::string& segment) const {
    grpc::ClientContext context;
    context.AddMetadata(kTicketMetadata, ticket);
    const auto stream = stub->Attach(&context);
    const grpc::Slice bytes(segment);
    stream->Write(grpc::ByteBuffer(&bytes, 1));
    for (grpc::ByteBuffer unread; stream->Read(&unread);) {
    }
    return stream->Finish().error_message();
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
  wire::OpeningRequest request;
  wire::OpeningReply reply;
  Ask(request, reply);
  EXPECT_THAT(reply.message(), HasSubstr("does not support"));
  request.mutable_open()->set_protocol_version(99);
  Ask(request, reply);
  EXPECT_THAT(reply.message(), HasSubstr("protocol 99"));
  EXPECT_THAT(AttachWith(std::string(32, 'x'), ""), HasSubstr("does not know this job"));
  companion = *ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET);
  ASSERT_TRUE(SendPacket(companion.get(), std::string(32, 'x')).ok());
  EXPECT_THAT(EndReason(), HasSubstr("malformed"));
}

TEST_F(BadInput, WhatALaterClientAsksForIsUnsupportedAndTheJobGoesOn) {
  constexpr int kInvalidOperation = -59;
  // Field 100, with an empty message.
  const std::string later("\xa2\x06\0", 3);
  Begin();
  Send([&](wire::Request& request) {
    request.set_number(1);
    ASSERT_TRUE(request.mutable_call()->ParseFromString(later));
  });
  EXPECT_EQ(NextReply().answer().error(), kInvalidOperation);
  Send([&](wire::Request& request) {
    ASSERT_TRUE(request.mutable_command()->ParseFromString(later));
    request.mutable_command()->set_lane(kLane);
  });
  EXPECT_EQ(NextReply().progress().error(), kInvalidOperation);
  EXPECT_EQ(Jobs().size(), 1U);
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
  Send([](wire::Request& request) { request.mutable_call()->set_release(12345); });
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
  ASSERT_TRUE(channel->out().SendDescriptor(kFiles, unsealed.get()).ok());
  SendRegion(4096, true);
  EXPECT_THAT(EndReason(), HasSubstr("not sealed"));
  Begin();
  ASSERT_TRUE(channel->out().SendDescriptor(kFiles, CreateSharedFile("small", 4096)->get()).ok());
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
      request.mutable_command()->set_lane(kLane);
      request.mutable_command()->set_watched(true);
      request.mutable_command()->mutable_marker();
    });
  }
  EXPECT_TRUE(Solves(Solve()));
  EXPECT_EQ(Jobs().size(), 1U);
}

TEST_F(BadInput, AMalformedSegment) {
  grpc::ClientContext context;
  wire::OpenReply job;
  ASSERT_TRUE(stub->Open(&context, OpenRequest(), &job).ok());
  wire::Segment segment;
  segment.set_received(7);
  EXPECT_THAT(AttachWith(job.ticket(), segment.SerializeAsString()),
              HasSubstr("segment is malformed"));
}

TEST_F(BadInput, AFloodOfConnectionsLocksOutOnlyItsUser) {
  std::vector<Fd> flood;
  for (int i = 0; i < 600; ++i) {
    if (i % 2 == 0) flood.push_back(*ConnectUnix(socket, SOCK_STREAM));
    flood.push_back(*ConnectUnix(socket + kCompanionSuffix, SOCK_SEQPACKET));
  }
  EXPECT_TRUE(daemon->Await("256 connections"));
  EXPECT_TRUE(Eventually([&] { return AwaitReadable(flood.back().get(), {}); }));
  EXPECT_THAT(ReceivePacket(flood.back().get())->bytes, HasSubstr("512 connections"));
  if (geteuid() == 0) {
    EXPECT_TRUE(Solves(Solve(kBob)));
    EXPECT_EQ(RunToEnd(Clutch({"ps"}, kBob)).status, 0);
  }
  flood.clear();
  EXPECT_TRUE(Eventually([&] { return RunToEnd(Clutch({"ps"})).status == 0; }));
}

}  // namespace
}  // namespace clutch::test

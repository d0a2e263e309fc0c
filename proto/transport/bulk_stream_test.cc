#include "proto/transport/bulk_stream.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "tests/support/bulk_end.h"

namespace clutch {
namespace {

using test::BulkEnd;
using test::PlainSocket;

// A third of them compress well.
std::string ParcelBytes(uint64_t number) {
  std::mt19937 random(number);
  std::string bytes(1 + random() % 100'000, '\0');
  for (size_t at = 0; at < bytes.size(); at += number % 3 == 0 ? 40 : 1)
    bytes[at] = static_cast<char>(random());
  return bytes;
}

wire::Request AwaitRequest(Channel& channel) {
  wire::Request request;
  for (auto seen = channel.Observe(); !*channel.Receive(request); seen = channel.Observe())
    EXPECT_TRUE(channel.Sleep(seen, {}, kForever).ok());
  return request;
}

TEST(BulkStream, EachParcelComesBeforeItsMessageWhereverTheConnectionIsCut) {
  BulkEnd client;
  BulkEnd daemon;
  int connections = 0;
  std::jthread network([&] {
    std::mt19937 random(3);
    for (absl::Status status = absl::UnavailableError(""); absl::IsUnavailable(status);
         ++connections) {
      auto [near, far] = PlainSocket::Pair();
      (random() % 2 == 0 ? near : far).cut_after_bytes = random() % 300'000;
      const std::jthread serving([&] {
        BulkStream stream(far);
        const absl::StatusOr<std::string> ticket = stream.AwaitTicket();
        if (!ticket.ok()) return;
        EXPECT_EQ(*ticket, "ticket");
        EXPECT_TRUE(stream.Carry(*daemon.bridge).ok());
        if (daemon.bridge->far_owner_gone) stream.End(absl::AbortedError("over"));
      });
      status = BulkStream(near).Attach("ticket", *client.bridge);
      near.Cut();
      EXPECT_TRUE(absl::IsUnavailable(status) || status == absl::AbortedError("over")) << status;
    }
  });

  constexpr uint64_t kBatch = 4;
  constexpr size_t kPlace = 128 << 10;
  for (uint64_t first = 1; first < 60; first += kBatch) {
    Channel& from = (first % 8 == 1 ? client : daemon).owner;
    Channel& to = (first % 8 == 1 ? daemon : client).owner;
    for (uint64_t number = first; number < first + kBatch; ++number) {
      const std::string bytes = ParcelBytes(number);
      const size_t offset = (number - first) * kPlace;
      std::ranges::copy(bytes, from.area()->Range(offset, bytes.size())->begin());
      from.SendParcel(offset, bytes.size());
      wire::Request request;
      request.set_number(number);
      from.Send(request);
    }
    for (uint64_t number = first; number < first + kBatch; ++number) {
      EXPECT_EQ(AwaitRequest(to).number(), number);
      const std::string bytes = ParcelBytes(number);
      EXPECT_TRUE(
          std::ranges::equal(*to.area()->Range((number - first) * kPlace, bytes.size()), bytes));
    }
  }
  client.owner.out().Shutdown();
  network.join();
  EXPECT_GT(connections, 5);
}

TEST(BulkStream, EachKindOfBadSegmentIsNamed) {
  constexpr uint32_t kEnd = StagingArea::kUnitBytes;
  const std::pair<BulkHeader, const char*> cases[] = {
      {{BulkHeader::kParcel, 8, 8, kEnd - 7}, "outside the staging area"},
      {{BulkHeader::kParcel, 8, 8, UINT32_MAX}, "outside the staging area"},
      {{BulkHeader::kParcel, 8, 1 << 20}, "larger than 512 KiB"},
      {{BulkHeader::kParcel, 8, 4096}, "compressed segment is malformed"},
      {{BulkHeader::kRing, 9, 8}, "malformed"},
      {{BulkHeader::kRing, 0, 0, 0, 1}, "acknowledges bytes that were not sent"},
      {{BulkHeader::kPing, 1 << 30, 1 << 30}, "malformed"},
      {{BulkHeader::kHello}, "malformed"},
      {{99}, "malformed"}};
  for (const auto& [header, cause] : cases) {
    const BulkHeader sent[] = {{BulkHeader::kHello}, header, {}};
    const absl::Status status =
        test::ServeBytes({reinterpret_cast<const char*>(sent), sizeof sent});
    EXPECT_TRUE(Message(status).contains(cause)) << status;
  }
}

}  // namespace
}  // namespace clutch

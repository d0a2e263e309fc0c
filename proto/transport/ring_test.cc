#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "proto/commands.pb.h"
#include "proto/protocol.h"
#include "proto/transport/channel.h"

namespace clutch {
namespace {

std::pair<Channel, Channel> NewChannels() {
  auto ends = *CreateChannel(kLocalRingBytes);
  return {*Channel::Open(std::move(ends.first)), *Channel::Open(std::move(ends.second))};
}

// Mostly small, and now and then larger than the ring.
size_t MessageBytes(std::mt19937& random) {
  return random() % 400 == 0 ? 3 * kLocalRingBytes : random() % 300;
}
size_t PayloadBytes(std::mt19937& random) {
  return random() % 50 == 0 ? kMaxPayloadBytes : random() % 9;
}

// Both sides sleep at every chance, so a lost wake-up hangs the test.
TEST(Channel, CarriesMessagesOfAnySizeInOrderBetweenThreads) {
  constexpr uint64_t kMessages = 4000;
  auto channels = NewChannels();
  std::thread writer([&sending = channels.first] {
    std::mt19937 random(1);
    for (uint64_t i = 0; i < kMessages; ++i) {
      wire::Request request;
      request.set_number(i);
      request.mutable_command()->mutable_fill()->mutable_pattern()->assign(MessageBytes(random),
                                                                           static_cast<char>(i));
      const size_t payload = PayloadBytes(random);
      sending.Send(request, payload,
                   [&](char* to) { std::fill_n(to, payload, static_cast<char>(i)); });
      while (sending.backlog_bytes() != 0) {
        const Channel::Snapshot seen = sending.Observe();
        sending.Flush();
        ASSERT_TRUE(sending.backlog_bytes() == 0 || sending.Sleep(seen, {}, kForever).ok());
      }
    }
  });
  Channel& receiving = channels.second;
  std::mt19937 random(1);
  for (uint64_t i = 0; i < kMessages;) {
    const uint64_t written = receiving.Observe().written;
    wire::Request request;
    if (!*receiving.Receive(request)) {
      EXPECT_TRUE(receiving.Sleep({written}, {}, kForever).ok());
      continue;
    }
    EXPECT_EQ(request.number(), i);
    EXPECT_TRUE(request.command().fill().pattern() ==
                std::string(MessageBytes(random), static_cast<char>(i)));
    EXPECT_TRUE(std::ranges::equal(receiving.payload(),
                                   std::string(PayloadBytes(random), static_cast<char>(i))));
    ++i;
  }
  writer.join();
}

TEST(Channel, ASleeperLearnsThatItsPeerHasGone) {
  auto channels = NewChannels();
  std::thread leaver([gone = std::move(channels.first)] {});
  EXPECT_FALSE(channels.second.Sleep({0}, {}, kForever).ok());
  leaver.join();
}

TEST(Ring, NeitherSideBelievesAnImpossibleIndex) {
  auto ends = *CreateRing(kPageBytes);
  RingWriter writer = *RingWriter::Open(std::move(ends.first));
  RingReader reader = *RingReader::Open(std::move(ends.second));
  writer.Commit(kPageBytes + 1);
  EXPECT_FALSE(reader.Peek().ok());
  reader.Consume(3 * kPageBytes);
  EXPECT_EQ(writer.Reserve(1), nullptr);
}

}  // namespace
}  // namespace clutch

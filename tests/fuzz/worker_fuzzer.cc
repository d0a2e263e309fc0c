// libFuzzer target for a worker's ring and command handling, on PoCL.
//
// An input's first byte says how to use the rest: as raw bytes of the ring, or as requests that
// follow a prologue which has made one object of each kind. Such requests are built field by field
// from the input, since random bytes would seldom name an object that exists.
#include <fuzzer/FuzzedDataProvider.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "daemon/worker/session.h"
#include "proto/protocol.h"

namespace clutch::worker {
namespace {

enum : uint64_t {
  kContext = kFirstClientId,
  kLane,
  kOtherLane,
  kRegion,
  kBuffer,
  kImage,
  kSampler,
  kFirstFree
};

constexpr size_t kBytes = 4096;

std::vector<wire::Request> Prologue() {
  std::vector<wire::Request> requests;
  const auto create = [](auto* made, uint64_t id) -> auto& {
    made->set_id(id);
    if constexpr (requires { made->set_context(0); }) made->set_context(kContext);
    return *made;
  };
  create(requests.emplace_back().mutable_create_context(), kContext).add_devices(1);
  for (const uint64_t lane : {kLane, kOtherLane})
    create(requests.emplace_back().mutable_create_lane(), lane).set_device(1);
  create(requests.emplace_back().mutable_create_region(), kRegion).set_size(kBytes);
  create(requests.emplace_back().mutable_create_buffer(), kBuffer).set_size(kBytes);
  auto& image = create(requests.emplace_back().mutable_create_image(), kImage);
  image.set_channel_order(CL_RGBA);
  image.set_channel_type(CL_UNSIGNED_INT8);
  image.set_type(CL_MEM_OBJECT_IMAGE2D);
  image.set_width(16);
  image.set_height(16);
  auto& sampler = create(requests.emplace_back().mutable_create_sampler(), kSampler);
  sampler.set_addressing(CL_ADDRESS_NONE);
  sampler.set_filter(CL_FILTER_NEAREST);
  return requests;
}

// A protobuf message with small field numbers and telling values.
std::string RandomMessage(FuzzedDataProvider& input, int depth) {
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream out(&stream);
  for (int fields = input.ConsumeIntegralInRange(0, 7); fields > 0; --fields) {
    const uint32_t field = input.ConsumeIntegralInRange(1, depth == 0 ? 30 : 12);
    const int kind = input.ConsumeIntegralInRange(0, depth < 3 ? 4 : 3);
    out.WriteTag(field << 3 | (kind == 4 ? 2 : 0));
    if (kind == 0)
      out.WriteVarint64(input.ConsumeIntegralInRange<uint64_t>(kContext, kFirstFree + 3));
    if (kind == 1) out.WriteVarint64(input.ConsumeIntegralInRange(0, 17));
    if (kind == 2)
      out.WriteVarint64(
          input.PickValueInArray<uint64_t>({kBytes, kBytes - 1, 128, CL_RGBA, CL_FLOAT,
                                            CL_MEM_OBJECT_IMAGE2D, CL_MEM_OBJECT_IMAGE1D_BUFFER}));
    if (kind == 3)
      out.WriteVarint64((uint64_t{1} << input.ConsumeIntegralInRange(47, 63)) * 2 -
                        input.ConsumeIntegralInRange(0, 2));
    if (kind != 4) continue;
    const std::string inner = RandomMessage(input, depth + 1);
    out.WriteVarint32(inner.size());
    out.WriteString(inner);
  }
  out.Trim();
  return bytes;
}

void Feed(FuzzedDataProvider& input, Channel& client) {
  if (input.ConsumeIntegral<uint8_t>() < 16) {
    const uint64_t claimed =
        input.ConsumeBool() ? input.ConsumeIntegral<uint32_t>() : input.remaining_bytes();
    const std::string bytes = input.ConsumeBytesAsString(kBytes);
    bytes.copy(client.out().Reserve(bytes.size()), bytes.size());
    return client.out().Commit(claimed);
  }
  for (const wire::Request& request : Prologue()) client.Send(request);
  while (input.remaining_bytes() != 0) {
    wire::Request request;
    // What a compiler makes of random programs is not Clutch's to answer for.
    if (!request.ParseFromString(RandomMessage(input, 0)) || request.has_build() ||
        request.has_create_program())
      continue;
    if (request.body_case() <= wire::Request::kMarker && request.lane() == 0)
      request.set_lane(kLane);
    const size_t payload = input.ConsumeIntegralInRange(0, 16);
    client.Send(request, payload, [&](char* to) { std::fill_n(to, payload, 'x'); });
  }
}

}  // namespace
}  // namespace clutch::worker

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace clutch;
  static const auto platforms = *gpu::OpenDriver("libpocl.so.2");
  auto ends = *CreateChannel(kLocalRingBytes);
  Channel client = *Channel::Open(std::move(ends.first));
  FuzzedDataProvider input(data, size);
  worker::Feed(input, client);
  client.out().Shutdown();

  worker::StatusPage status = {};
  worker::DaemonLink daemon(-1, status);
  std::vector<worker::Device> devices;
  devices.push_back({1, platforms.at(0).devices.at(0), 1});
  worker::Session session(std::move(devices), *Channel::Open(std::move(ends.second)), daemon);
  session.Run().IgnoreError();
  return 0;
}

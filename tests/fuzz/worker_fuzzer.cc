// libFuzzer target for a worker's ring and command handling, on PoCL.
//
// An input's first byte says how to use the rest: as raw bytes of the ring, or as requests that
// follow a prologue which has made one object of each kind. Such requests are built field by field
// from the input, since random bytes would seldom name an object that exists. The prologue
// ends with a launch that must succeed, so that the input's launches reach the driver too.
#include <fuzzer/FuzzedDataProvider.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <thread>

#include "daemon/worker/build/recent_builds.h"
#include "daemon/worker/session/session.h"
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
  kProgram,
  kKernel,
  kFirstFree
};

constexpr size_t kBytes = 4096;
// It touches no memory, since where a kernel strays is not Clutch's to answer for.
constexpr char kSource[] =
    "kernel void k(global int* a, int b, local int* c, read_only image2d_t d, sampler_t e) {}";

std::vector<wire::Request> Prologue() {
  std::vector<wire::Request> requests;
  const auto create = [](auto* made, uint64_t id) -> auto& {
    made->set_id(id);
    if constexpr (requires { made->set_context(0); }) made->set_context(kContext);
    return *made;
  };
  create(requests.emplace_back().mutable_call()->mutable_create_context(), kContext).add_devices(1);
  for (const uint64_t lane : {kLane, kOtherLane})
    create(requests.emplace_back().mutable_call()->mutable_create_lane(), lane).set_device(1);
  create(requests.emplace_back().mutable_call()->mutable_create_region(), kRegion).set_size(kBytes);
  create(requests.emplace_back().mutable_call()->mutable_create_buffer(), kBuffer).set_size(kBytes);
  auto& image = create(requests.emplace_back().mutable_call()->mutable_create_image(), kImage);
  image.set_channel_order(CL_RGBA);
  image.set_channel_type(CL_UNSIGNED_INT8);
  image.set_type(CL_MEM_OBJECT_IMAGE2D);
  image.set_width(16);
  image.set_height(16);
  auto& sampler =
      create(requests.emplace_back().mutable_call()->mutable_create_sampler(), kSampler);
  sampler.set_addressing(CL_ADDRESS_NONE);
  sampler.set_filter(CL_FILTER_NEAREST);
  create(requests.emplace_back().mutable_call()->mutable_create_program(), kProgram)
      .add_contents(kSource);
  requests.emplace_back().mutable_call()->mutable_build()->set_program(kProgram);
  requests.back().set_number(1);
  return requests;
}

// Once the program is built.
std::vector<wire::Request> FirstLaunch() {
  std::vector<wire::Request> requests(2);
  wire::CreateKernel& kernel = *requests[0].mutable_call()->mutable_create_kernel();
  kernel.set_id(kKernel);
  kernel.set_program(kProgram);
  kernel.set_name("k");
  requests[1].mutable_command()->set_lane(kLane);
  wire::Launch& launch = *requests[1].mutable_command()->mutable_launch();
  launch.set_kernel(kKernel);
  launch.add_global(1);
  for (uint32_t index = 0; index < 5; ++index) launch.add_arguments()->set_index(index);
  launch.mutable_arguments(0)->set_memory(kBuffer);
  launch.mutable_arguments(1)->set_data("four");
  launch.mutable_arguments(2)->set_local_size(4);
  launch.mutable_arguments(3)->set_memory(kImage);
  launch.mutable_arguments(4)->set_sampler(kSampler);
  return requests;
}

// Sends the requests, and aborts unless the first reply is a success.
void Converse(Channel& client, const std::vector<wire::Request>& requests) {
  for (const wire::Request& request : requests) client.Send(request);
  wire::Reply reply;
  for (auto seen = client.Observe(); !*client.Receive(reply); seen = client.Observe()) {
    seen.consumed.reset();
    if (!client.Sleep(seen, {}, std::chrono::milliseconds(10)).ok()) std::abort();
  }
  if (reply.answer().error() != CL_SUCCESS || reply.progress().error() != CL_SUCCESS) std::abort();
}

// A huge launch only takes long, and PoCL aborts on local memory that it does not have.
void Tame(wire::Launch& launch) {
  if (launch.kernel() == 0) launch.set_kernel(kKernel);
  if (launch.global().empty()) launch.add_global(1);
  for (uint64_t& size : *launch.mutable_global()) size %= 32;
  for (wire::Argument& argument : *launch.mutable_arguments()) {
    if (argument.has_local_size()) argument.set_local_size(argument.local_size() % kBytes);
  }
}

// A device with the program built ahead, which saves each input the compiler's time.
Device WarmDevice() {
  static const Device& first = *[] {
    // Or PoCL compiles the kernel again for each group size.
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 1);
    auto* device = new Device{1, gpu::OpenDriver("libpocl.so.2")->at(0).devices.at(0), 1};
    const auto context = std::make_shared<Context>(
        Context{.handle = *gpu::CreateContext({&device->handle, 1}), .version = 300});
    const std::string recipe = *RecipeOf({}, kSource);
    device->spare_programs[recipe] = Builder::BuildAhead(context, recipe);
    device->spare_context = std::move(context->handle);
    return device;
  }();
  const auto& [recipe, program] = *first.spare_programs.begin();
  program.api().clRetainProgram(program.get());
  program.api().clRetainContext(first.spare_context.get());
  Device device = {1, first.handle, 1, {}, gpu::Context(first.spare_context.get())};
  device.spare_programs[recipe] = gpu::Program(program.get());
  return device;
}

// A protobuf message with small field numbers and telling values.
std::string RandomMessage(FuzzedDataProvider& input, int depth) {
  std::string bytes;
  google::protobuf::io::StringOutputStream stream(&bytes);
  google::protobuf::io::CodedOutputStream out(&stream);
  for (int fields = input.ConsumeIntegralInRange(0, 7); fields > 0; --fields) {
    const uint32_t field = input.ConsumeIntegralInRange(1, depth == 0 ? 23 : 14);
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
  Converse(client, Prologue());
  Converse(client, FirstLaunch());
  while (input.remaining_bytes() != 0) {
    wire::Request request;
    request.set_number(input.ConsumeIntegralInRange(0, 1));
    if (input.ConsumeBool()) {
      wire::Command& command = *request.mutable_command();
      if (!command.ParseFromString(RandomMessage(input, 0))) continue;
      if (command.lane() == 0) command.set_lane(kLane);
      if (command.has_launch()) Tame(*command.mutable_launch());
    } else if (wire::Call& call = *request.mutable_call();
               !call.ParseFromString(RandomMessage(input, 0)) || call.has_build() ||
               call.has_create_program()) {
      // What a compiler makes of random programs is not Clutch's to answer for.
      continue;
    }
    const size_t payload = input.ConsumeIntegralInRange(0, 16);
    client.Send(request, payload, [&](char* to) { std::fill_n(to, payload, 'x'); });
  }
}

}  // namespace
}  // namespace clutch::worker

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace clutch;
  auto ends = *CreateChannel(kLocalRingBytes);
  Channel client = *Channel::Open(std::move(ends.first));
  worker::StatusPage status = {};
  worker::DaemonLink daemon(-1, status);
  std::vector<worker::Device> devices;
  devices.push_back(worker::WarmDevice());
  worker::Session session(std::move(devices), *Channel::Open(std::move(ends.second)), daemon);
  const std::jthread serving([&] { session.Run().IgnoreError(); });

  FuzzedDataProvider input(data, size);
  worker::Feed(input, client);
  client.out().Shutdown();
  return 0;
}

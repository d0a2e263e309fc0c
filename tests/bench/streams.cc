// One large transfer each way, which tools/bench times over links of several kinds.
#include <optional>

#include "tests/bench/bench.h"

namespace clutch::test {
namespace {

struct BothWays {
  double write;
  double read;
};

// One word in `one_in`, at random places, is random, and the rest are zero.
Words Scattered(size_t count, cl_uint one_in, uint64_t seed) {
  Words words = Noise(count, seed);
  for (cl_uint& word : words) word = word % one_in == 0 ? word : 0;
  return words;
}

// Medians of three. Neither end has seen the bytes that it is sent.
BothWays Stream(const Gpu& gpu, size_t bytes, cl_uint one_in) {
  const cl::Buffer buffer(gpu.context, 0, bytes);
  cl::Kernel triple(gpu.Build("kernel void triple(global uint* a) { a[get_global_id(0)] *= 3; }"),
                    "triple");
  triple.setArg(0, buffer);
  Words received(bytes / kWord);
  std::array<double, 3> writes;
  std::array<double, 3> reads;
  for (size_t run = 0; run < writes.size(); ++run) {
    const Words sent = Scattered(received.size(), one_in, run);
    // A blocking write may return while its bytes are still on their way.
    writes[run] = MicrosecondsOf([&] {
      gpu.queue.enqueueWriteBuffer(buffer, CL_FALSE, 0, bytes, sent.data());
      gpu.queue.finish();
    });
    gpu.queue.enqueueNDRangeKernel(triple, cl::NullRange, sent.size(), 256);
    gpu.queue.finish();
    reads[run] = MicrosecondsOf(
        [&] { gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, bytes, received.data()); });
    Check(std::ranges::equal(sent, received, [](cl_uint a, cl_uint b) { return a * 3 == b; }));
  }
  std::ranges::sort(writes);
  std::ranges::sort(reads);
  return {writes[1], reads[1]};
}

}  // namespace

void AddStreams(const Gpu& gpu, Rows& rows) {
  const auto add = [&](const std::string& data, size_t mebibytes, cl_uint one_in) {
    std::optional<BothWays> times;
    const auto measured = [&] {
      if (!times) times = Stream(gpu, mebibytes * kMiB, one_in);
      return *times;
    };
    const std::string name = "stream_" + data + "_" + std::to_string(mebibytes) + "m";
    rows.AddIfNamed(name + "_write", [&] { return measured().write; });
    rows.AddIfNamed(name + "_read", [&] { return measured().read; });
  };
  add("random", 128, 1);
  add("random", 8, 1);
  add("sparse", 8, 20);
}

}  // namespace clutch::test

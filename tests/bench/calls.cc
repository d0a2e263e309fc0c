// What each kind of call costs.
#include "tests/bench/bench.h"

namespace clutch::test {
namespace {

// Adds one to the buffer's first word: a launch that costs the same for every size.
void Touch(const Gpu& gpu, cl::Kernel& add, const cl::Buffer& buffer) {
  add.setArg(0, buffer);
  add.setArg(1, 1U);
  gpu.queue.enqueueNDRangeKernel(add, cl::NullRange, 1, 1);
}

// Per launch, with that many before each finish.
double Launches(const Gpu& gpu, size_t count) {
  Counter counter(gpu);
  const Step step = [&] {
    counter.Add(count);
    counter.queue.finish();
  };
  return Median(counter, step) / static_cast<double>(count);
}

// Per launch, when two queues take turns and each launch waits for the one before.
double EventChain(const Gpu& gpu) {
  constexpr int kLength = 200;
  Counter counter(gpu);
  cl::CommandQueue other(gpu.context, gpu.device);
  const Step step = [&] {
    std::vector<cl::Event> previous;
    for (int i = 0; i < kLength; ++i) {
      cl::Event event;
      counter.Add(1, &previous, &event);
      previous.resize(1);
      previous[0] = std::move(event);
      std::swap(counter.queue, other);
    }
    counter.queue.flush();
    other.flush();
    previous[0].wait();
  };
  return Median(counter, step) / kLength;
}

double ReadWord(const Gpu& gpu) {
  Counter counter(gpu);
  counter.Add(1);
  return Median([&] { counter.Verify(); });
}

// A blocking write, a launch and a blocking read.
double RoundTrip(const Gpu& gpu, size_t bytes, bool new_buffer = false) {
  Words sent = Noise(bytes / kWord);
  Words received(sent.size());
  cl::Kernel add(gpu.program, "add");
  const cl::Buffer lasting(gpu.context, 0, bytes);
  const auto through = [&](const cl::Buffer& buffer) {
    gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, bytes, sent.data());
    Touch(gpu, add, buffer);
    gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, bytes, received.data());
    Check(received[0] == ++sent[0]);
  };
  const double time =
      Median([&] { new_buffer ? through({gpu.context, 0, bytes}) : through(lasting); });
  Check(received == sent);
  return time;
}

// Maps 64 MiB, changes that many bytes, unmaps and launches. A buffer that uses the host's memory
// begins `offset` bytes into a page.
double MapAndChange(const Gpu& gpu, cl_mem_flags flags, size_t offset, size_t changed) {
  constexpr size_t kBytes = 64 * kMiB;
  constexpr size_t kPage = 4096;
  Words storage;
  cl_uint* host = nullptr;
  if (flags == CL_MEM_USE_HOST_PTR) {
    storage.resize((kBytes + kPage) / kWord);
    host = &storage[(offset - reinterpret_cast<uintptr_t>(storage.data())) % kPage / kWord];
  }
  // Read from a place that moves, it gives every word a new value each time.
  constexpr size_t kPlaces = 64;
  const size_t count = changed / kWord;
  const Words noise = Noise(count + kPlaces);
  const cl::Buffer buffer(gpu.context, flags, kBytes, host);
  cl::Kernel add(gpu.program, "add");
  const cl_uint* source = nullptr;
  size_t steps = 0;
  const double time = Median([&] {
    cl_uint* words = Map(gpu.queue, buffer, CL_MAP_READ | CL_MAP_WRITE, kBytes);
    Check(host == nullptr || words == host);
    Check(source == nullptr || words[0] == source[0] + 1);
    source = &noise[++steps % kPlaces];
    std::copy_n(source, count, words);
    gpu.queue.enqueueUnmapMemObject(buffer, words);
    Touch(gpu, add, buffer);
    gpu.queue.finish();
  });
  Check(std::equal(source + 1, source + count, gpu.Download(buffer).begin() + 1));
  return time;
}

// Fills the device, so it shows any processor time that the runtime takes from a CPU driver.
double Compute(const Gpu& gpu) {
  constexpr size_t kItems = 65'536;
  constexpr cl_uint kRounds = 2000;
  const cl::Buffer buffer = gpu.Upload(Iota(kItems));
  cl::Kernel churn(gpu.program, "churn");
  churn.setArg(0, buffer);
  churn.setArg(1, kRounds);
  size_t rounds = 0;
  const double time = Median([&] {
    gpu.queue.enqueueNDRangeKernel(churn, cl::NullRange, kItems);
    gpu.queue.finish();
    rounds += kRounds;
  });
  cl_uint last = kItems - 1;
  for (; rounds > 0; --rounds) last = (last ^ (last >> 7)) * 2654435761U + 1;
  Check(gpu.Download(buffer).back() == last);
  return time;
}

}  // namespace

void AddCalls(const Gpu& gpu, Rows& rows) {
  rows.Add("launch_wait", [&] { return Launches(gpu, 1); });
  rows.Add("launch_batched", [&] { return Launches(gpu, 1000); });
  rows.Add("event_chain", [&] { return EventChain(gpu); });
  rows.Add("read_word", [&] { return ReadWord(gpu); });
  rows.Add("step_4k", [&] { return RoundTrip(gpu, 4096); });
  rows.Add("step_4k_new_buffer", [&] { return RoundTrip(gpu, 4096, true); });
  rows.Add("copy_1m", [&] { return RoundTrip(gpu, kMiB); });
  rows.Add("copy_64m", [&] { return RoundTrip(gpu, 64 * kMiB); });
  for (const size_t changed : {kWord, 64 * kMiB}) {
    const auto map = [&](const char* name, cl_mem_flags flags, size_t offset) {
      rows.Add(std::string(changed == kWord ? "map_" : "map_all_") + name,
               [&] { return MapAndChange(gpu, flags, offset, changed); });
    };
    map("alloc_host", CL_MEM_ALLOC_HOST_PTR, 0);
    map("use_host", CL_MEM_USE_HOST_PTR, 0);
    map("use_host_unaligned", CL_MEM_USE_HOST_PTR, 16);
  }
  rows.Add("compute", [&] { return Compute(gpu); });
}

}  // namespace clutch::test

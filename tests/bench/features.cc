// The less common parts of the API, and how costs grow with size and number.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "tests/bench/bench.h"

namespace clutch::test {
namespace {

double Transfer(const Gpu& gpu, size_t bytes) {
  std::vector<char> host(bytes, 1);
  const cl::Buffer buffer(gpu.context, 0, bytes);
  return Median(
      [&] {
        const char mark = ++host.back();
        gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, bytes, host.data());
        host.back() = 0;
        gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, bytes, host.data());
        Check(host.back() == mark);
      },
      3);
}

double Rectangle(const Gpu& gpu, size_t side, bool as_image) {
  Words host = Iota(2 * side * side);
  const cl::Image2D image(gpu.context, 0, {CL_RGBA, CL_UNSIGNED_INT8}, side, side);
  const cl::Buffer buffer(gpu.context, 0, side * side * 4);
  return Median([&] {
    if (as_image) {
      gpu.queue.enqueueWriteImage(image, CL_FALSE, {}, {side, side, 1}, side * 8, 0, host.data());
      gpu.queue.enqueueReadImage(image, CL_TRUE, {}, {side, side, 1}, side * 8, 0, &host[side]);
    } else {
      gpu.queue.enqueueWriteBufferRect(buffer, CL_FALSE, {}, {}, {side * 4, side, 1}, 0, 0,
                                       side * 8, 0, host.data());
      gpu.queue.enqueueReadBufferRect(buffer, CL_TRUE, {}, {}, {side * 4, side, 1}, 0, 0, side * 8,
                                      0, &host[side]);
    }
    Check(host.back() == host[host.size() - 1 - side]);
  });
}

double SvmStep(const Gpu& gpu, size_t bytes) {
  auto* words = static_cast<cl_uint*>(clSVMAlloc(gpu.context(), CL_MEM_READ_WRITE, bytes, 0));
  Counter counter(gpu);
  Check(words != nullptr && clSetKernelArgSVMPointer(counter.kernel(), 0, words) == CL_SUCCESS);
  const double time = Median([&] {
    clEnqueueSVMMap(counter.queue(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, words, bytes, 0, nullptr,
                    nullptr);
    if (counter.expected == 0) *words = 0;
    Check(*words == counter.expected);
    clEnqueueSVMUnmap(counter.queue(), words, 0, nullptr, nullptr);
    counter.Add(1);
    counter.queue.finish();
  });
  clSVMFree(gpu.context(), words);
  return time;
}

double NewBuffer(const Gpu& gpu, size_t bytes) {
  cl_uint pattern = 0;
  return Median([&] {
    const cl::Buffer buffer(gpu.context, 0, bytes);
    gpu.queue.enqueueFillBuffer(buffer, ++pattern, 0, bytes);
    cl_uint last = 0;
    gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, bytes - kWord, kWord, &last);
    Check(last == pattern);
  });
}

double SubBuffer(const Gpu& gpu) {
  cl::Buffer parent = gpu.Upload(Words(kMiB / kWord));
  const cl_buffer_region range = {4096, 256};
  cl_uint launches = 0;
  const double time = Median([&] {
    gpu.Launch("add", parent.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range), 1).wait();
    ++launches;
  });
  Check(gpu.Download(parent)[range.origin / kWord] == launches);
  return time;
}

// A small launch on 64 MiB of the host's memory that other processes may have mapped too.
double SharedMapping(const Gpu& gpu) {
  constexpr size_t kBytes = 64 * kMiB;
  void* host = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Check(host != MAP_FAILED);
  const auto unmap = [](void* address) { munmap(address, kBytes); };
  const std::unique_ptr<void, decltype(unmap)> mapping(host);
  Counter counter(gpu);
  counter.word = cl::Buffer(gpu.context, CL_MEM_USE_HOST_PTR, kBytes, host);
  counter.kernel.setArg(0, counter.word);
  return Median(counter, [&] {
    counter.Add(1);
    counter.queue.finish();
  });
}

double CachedBuild(const Gpu& gpu) {
  Gpu rebuilt = gpu;
  const double time = Median([&] { rebuilt.program = gpu.Build(kKernels); });
  Counter counter(rebuilt);
  counter.Add(1);
  counter.Verify();
  return time;
}

double InfoQuery(const Gpu& gpu) {
  constexpr int kQueries = 1000;
  const Step step = [&] {
    for (int i = 0; i < kQueries; ++i)
      Check(gpu.device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>() != 0);
  };
  return Median(step) / kQueries;
}

double Callback(const Gpu& gpu) {
  Counter counter(gpu);
  return Median(counter, [&] {
    static std::atomic<bool> called;
    called = false;
    cl::Event event;
    counter.Add(1, nullptr, &event);
    event.setCallback(CL_COMPLETE, [](cl_event, cl_int, void*) {
      called = true;
      called.notify_one();
    });
    counter.queue.flush();
    called.wait(false);
  });
}

// Per launch and wait, with each thread on a queue of its own.
double Threads(const Gpu& gpu, size_t count) {
  constexpr int kSteps = 200;
  std::vector<Counter> counters;
  while (counters.size() < count) counters.emplace_back(gpu);
  const auto work = [&](size_t thread) {
    Counter& counter = counters[thread];
    for (int step = 0; step < kSteps; ++step) {
      counter.Add(1);
      counter.queue.finish();
    }
    counter.Verify();
  };
  return Median([&] { InParallel(count, work); }) / static_cast<double>(kSteps * count);
}

// The mean time per launch and wait over two seconds, which is long enough for processes that
// started together to overlap.
double Steady(const Gpu& gpu) {
  Counter counter(gpu);
  counter.Add(1);
  counter.Verify();
  const double time = MicrosecondsOf([&] {
    for (const auto end = Clock::now() + std::chrono::seconds(2); Clock::now() < end;
         counter.queue.finish())
      counter.Add(1);
  });
  counter.Verify();
  return time / (counter.expected - 1);
}

// Per object, to make that many, use them and release them.
double Many(const Gpu& gpu, const std::string& kind, size_t count) {
  Counter counter(gpu);
  const Step step = [&] {
    std::vector<cl::Buffer> buffers;
    std::vector<cl::Event> events;
    cl::UserEvent gate(gpu.context);
    const std::vector<cl::Event> waits = {gate};
    if (kind == "queued") counter.Add(count, &waits);
    gate.setStatus(CL_COMPLETE);
    for (size_t i = 0; i < count && kind != "queued"; ++i) {
      if (kind == "buffers") buffers.emplace_back(gpu.context, 0, 256);
      if (kind == "events") counter.Add(1, nullptr, &events.emplace_back());
    }
    counter.Verify();
  };
  return Median(step, 3) / static_cast<double>(count);
}

// The waiting thread's processor time, per second of waiting for a kernel.
double WaitingCpu(const Gpu& gpu) {
  const auto cpu = [] {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
  };
  const cl::Buffer word = gpu.Upload({1});
  gpu.Launch("churn", word, 1).wait();
  const Words first = gpu.Download(word);
  const double before = cpu();
  const double waited = MicrosecondsOf([&] { gpu.Launch("churn", word, 100'000'000).wait(); });
  const double used = cpu() - before;
  Check(gpu.Download(word) != first);
  return used / waited * 1e6;
}

}  // namespace

void AddFeatures(const Gpu& gpu, Rows& rows) {
  rows.Add("transfer_1g", [&] { return Transfer(gpu, 1024 * kMiB); });
  for (const size_t side : {16, 2000}) {
    rows.Add("rectangle_" + std::to_string(side), [&] { return Rectangle(gpu, side, false); });
    rows.Add("image_" + std::to_string(side), [&] { return Rectangle(gpu, side, true); });
  }
  rows.Add("svm_4", [&] { return SvmStep(gpu, 4); });
  rows.Add("svm_10m", [&] { return SvmStep(gpu, 10'000'000); });
  rows.Add("new_buffer_10m", [&] { return NewBuffer(gpu, 10'000'000); });
  rows.Add("new_buffer_100m", [&] { return NewBuffer(gpu, 100'000'000); });
  rows.Add("sub_buffer", [&] { return SubBuffer(gpu); });
  rows.Add("shared_mapping", [&] { return SharedMapping(gpu); });
  rows.Add("callback", [&] { return Callback(gpu); });
  rows.Add("build_cached", [&] { return CachedBuild(gpu); });
  rows.Add("info_query", [&] { return InfoQuery(gpu); });
  for (const size_t count : {4, 16})
    rows.Add("threads_" + std::to_string(count), [&] { return Threads(gpu, count); });
  for (const std::string kind : {"buffers", "events", "queued"}) {
    for (const size_t count : {10'000, 100'000})
      rows.Add(kind + "_" + std::to_string(count / 1000) + "k",
               [&] { return Many(gpu, kind, count); });
  }
  rows.Add("waiting_cpu", [&] { return WaitingCpu(gpu); });
  rows.AddIfNamed("steady", [&] { return Steady(gpu); });
  // A job that does nothing, for tools/bench to look at.
  rows.AddIfNamed("idle", [] { return MicrosecondsOf([] { sleep(4); }); });
}

}  // namespace clutch::test

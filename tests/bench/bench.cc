// bench [PREFIX...]: times OpenCL features on the first device, as "name microseconds" (the
// median). It uses only the standard API, so tools/bench runs it on a driver directly and through
// Clutch.
#include <algorithm>
#include <atomic>
#include <functional>
#include <future>

#include "tests/support/opencl.h"
#include "tests/support/wait.h"

namespace clutch::test {
namespace {

using Clock = std::chrono::steady_clock;
using Step = std::function<void()>;

constexpr size_t kMiB = size_t{1} << 20;

double MicrosecondsOf(const Step& step) {
  const auto start = Clock::now();
  step();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double Median(const Step& step) {
  step();
  std::vector<double> times;
  for (const auto begin = Clock::now(); times.size() < 3 || Clock::now() - begin < 200ms;)
    times.push_back(MicrosecondsOf(step));
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void Check(bool holds) {
  if (!holds) throw std::runtime_error("a result is wrong");
}

// A queue with a counter that each launch increments.
struct Counter {
  explicit Counter(const Gpu& gpu)
      : queue(gpu.context, gpu.device), word(gpu.Upload({0})), kernel(gpu.program, "add") {
    kernel.setArg(0, word);
    kernel.setArg(1, 1U);
  }

  void Add(size_t launches, const std::vector<cl::Event>* after = nullptr,
           cl::Event* event = nullptr) {
    for (size_t i = 0; i < launches; ++i, ++expected)
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, 1, i == 0 ? after : nullptr, event);
  }
  void Verify() const {
    cl_uint value = 0;
    queue.enqueueReadBuffer(word, CL_TRUE, 0, sizeof value, &value);
    Check(value == expected);
  }

  cl::CommandQueue queue;
  cl::Buffer word;
  cl::Kernel kernel;
  cl_uint expected = 0;
};

double Transfer(const Gpu& gpu, size_t bytes) {
  std::vector<char> host(bytes, 1);
  const cl::Buffer buffer(gpu.context, 0, bytes);
  return Median([&] {
    const char mark = ++host.back();
    gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, bytes, host.data());
    host.back() = 0;
    gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, bytes, host.data());
    Check(host.back() == mark);
  });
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
  return Median([&] {
    gpu.queue.enqueueFillBuffer(cl::Buffer(gpu.context, 0, bytes), cl_uint{1}, 0, bytes);
    gpu.queue.finish();
  });
}

double SubBuffer(const Gpu& gpu) {
  cl::Buffer parent(gpu.context, 0, kMiB);
  const cl_buffer_region range = {4096, 256};
  return Median([&] {
    gpu.Launch("add", parent.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range), 1).wait();
  });
}

double Callback(const Gpu& gpu) {
  Counter counter(gpu);
  return Median([&] {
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
  return Median([&] {
           std::vector<std::future<void>> threads;
           threads.reserve(count);
           for (Counter& counter : counters) {
             threads.push_back(std::async(std::launch::async, [&counter] {
               for (int step = 0; step < kSteps; ++step) {
                 counter.Add(1);
                 counter.queue.finish();
               }
               counter.Verify();
             }));
           }
           for (auto& thread : threads) thread.get();
         }) /
         static_cast<double>(kSteps * count);
}

// The mean time per launch and wait over two seconds, which is long enough for processes that
// started together to overlap.
double Steady(const Gpu& gpu) {
  Counter counter(gpu);
  counter.Add(1);
  counter.Verify();
  const double time = MicrosecondsOf([&] {
    for (const auto end = Clock::now() + 2s; Clock::now() < end; counter.queue.finish())
      counter.Add(1);
  });
  counter.Verify();
  return time / (counter.expected - 1);
}

// Per object, to make that many, use them and release them.
double Many(const Gpu& gpu, const std::string& kind, size_t count) {
  Counter counter(gpu);
  return Median([&] {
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
         }) /
         static_cast<double>(count);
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
  const double before = cpu();
  const double waited = MicrosecondsOf([&] { gpu.Launch("churn", word, 100'000'000).wait(); });
  return (cpu() - before) / waited * 1e6;
}

void Run(const std::vector<std::string>& prefixes) {
  const Gpu gpu;
  const auto row = [&](const std::string& name, const std::function<double()>& measure) {
    if (!prefixes.empty() && std::ranges::none_of(prefixes, [&](const auto& prefix) {
          return name.starts_with(prefix);
        }))
      return;
    std::printf("%-22s %14.3f\n", name.c_str(), measure());
    std::fflush(stdout);
  };
  const std::pair<std::string, size_t> sizes[] = {
      {"4", 4}, {"100k", 100'000}, {"10m", 10'000'000}, {"1g", 1024 * kMiB}};
  for (const auto& size : sizes)
    row("transfer_" + size.first, [&] { return Transfer(gpu, size.second); });
  for (const size_t side : {16, 2000}) {
    row("rectangle_" + std::to_string(side), [&] { return Rectangle(gpu, side, false); });
    row("image_" + std::to_string(side), [&] { return Rectangle(gpu, side, true); });
  }
  for (const auto& size : {sizes[0], sizes[2]}) {
    row("svm_" + size.first, [&] { return SvmStep(gpu, size.second); });
    row("new_buffer_" + size.first, [&] { return NewBuffer(gpu, size.second); });
  }
  row("new_buffer_100m", [&] { return NewBuffer(gpu, 100'000'000); });
  row("sub_buffer", [&] { return SubBuffer(gpu); });
  row("callback", [&] { return Callback(gpu); });
  row("build_cached", [&] { return Median([&] { gpu.Build(kKernels); }); });
  row("info_query", [&] {
    return Median([&] {
             for (int i = 0; i < 1000; ++i)
               Check(gpu.device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>() != 0);
           }) /
           1000;
  });
  for (const size_t count : {1, 4, 16})
    row("threads_" + std::to_string(count), [&] { return Threads(gpu, count); });
  for (const std::string kind : {"buffers", "events", "queued"}) {
    for (const size_t count : {10'000, 100'000})
      row(kind + "_" + std::to_string(count / 1000) + "k", [&] { return Many(gpu, kind, count); });
  }
  row("steady", [&] { return Steady(gpu); });
  row("waiting_cpu", [&] { return WaitingCpu(gpu); });
}

}  // namespace
}  // namespace clutch::test

int main(int argc, char** argv) try {
  clutch::test::Run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}

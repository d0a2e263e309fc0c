// An OpenCL program that plays one part in a test, and says what happens to it.
// It exits with 0 if all went well, 1 after an OpenCL error, and 2 after a wrong result.
#include "tests/support/actor.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <future>
#include <random>

namespace clutch::test {
namespace {

// STEPS WORDS [MILLISECONDS between steps]
void Solve(const Arguments& arguments) {
  const Gpu gpu;
  Solver solver(gpu, std::stoul(arguments.at(1)));
  while (solver.steps < std::stoul(arguments.at(0))) {
    solver.Step();
    if (arguments.size() > 2) std::this_thread::sleep_for(1ms * std::stoi(arguments[2]));
  }
  Say("solved");
}

// Solves until its input closes, and gives the longest step.
void Busy(const Arguments&) {
  const Gpu gpu;
  Solver solver(gpu, 1024);
  solver.Step();
  Say("busy");
  double longest = 0;
  while (!InputClosed()) longest = std::max(longest, MillisecondsOf([&] { solver.Step(); }));
  solver.Step();
  Say("longest", longest);
}

// KERNEL: one that never ends well. Says what each way of learning of its end gives.
void Doomed(const Arguments& arguments) {
  static std::atomic<cl_int> told = CL_QUEUED;
  const Gpu gpu;
  const cl::Buffer buffer = gpu.Upload({0});
  cl::UserEvent gate(gpu.context);
  cl::Event event = gpu.Launch(arguments.at(0).c_str(), buffer, 1, nullptr, {gate});
  event.setCallback(CL_COMPLETE, [](cl_event, cl_int status, void*) { told = status; });
  gate.setStatus(CL_COMPLETE);
  Say("launched");
  const bool read_failed = ErrorOf([&] { gpu.Download(buffer); }) != CL_SUCCESS;
  Expect(read_failed && StatusOf(event) < 0 && Eventually([] { return told < 0; }) &&
         clFinish(gpu.queue()) != CL_SUCCESS);
  Say("all failed");
}

// Holds commands behind a user event, after a failed build, until its input closes.
void Stuck(const Arguments&) {
  const Gpu gpu;
  ErrorOf([&] { gpu.Build("kernel void k() { a_typo; }"); });
  const cl::Buffer buffer = gpu.Upload(Words(1 << 18), CL_MEM_ALLOC_HOST_PTR);
  for (int i = 0; i < 3; ++i) gpu.Launch("add", buffer, 1);
  gpu.Download(buffer);
  cl::UserEvent gate(gpu.context);
  gpu.Launch("churn", buffer, 0, nullptr, {gate});
  Say("stuck");
  InputClosed(-1);
}

// MIB: holds that much until its input closes.
void Hold(const Arguments& arguments) {
  const Gpu gpu;
  Say("device", gpu.device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>() >> 20, "MiB");
  const cl::Buffer buffer(gpu.context, 0, std::stoul(arguments.at(0)) << 20);
  Say("holding");
  InputClosed(-1);
  gpu.queue.finish();
}

// BYTES: checks that a new buffer of that size ends in zeros.
void Blank(const Arguments& arguments) {
  const Gpu gpu;
  const size_t size = std::stoul(arguments.at(0));
  Words end(8, 1);
  gpu.queue.enqueueReadBuffer(cl::Buffer(gpu.context, 0, size), CL_TRUE, size - 32, 32, end.data());
  Expect(end == Words(8));
  Say("solved");
}

// SOURCE
void Build(const Arguments& arguments) {
  const Gpu gpu;
  const cl::Program program(gpu.context, arguments.at(0));
  const cl_int error = ErrorOf([&] { program.build(); });
  Say("build", error, program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(gpu.device));
  if (program.getBuildInfo<CL_PROGRAM_BUILD_STATUS>(gpu.device) != CL_BUILD_SUCCESS) return;
  Say("binary", program.getInfo<CL_PROGRAM_BINARIES>().at(0).size(), "for",
      gpu.device.getInfo<CL_DEVICE_NAME>());
  cl::Kernel kernel(gpu.program, "add");
  Say("arguments", ErrorOf([&] { kernel.setArg(0, gpu.Upload({1})); }),
      ErrorOf([&] { kernel.setArg(1, 1U); }), ErrorOf([&] { kernel.setArg(1, cl_ulong{1}); }));
}

// Keeps the device full until its input closes. SIGUSR1 starts the count of kernels.
void Saturate(const Arguments&) {
  static std::atomic<int> count = 0;
  std::signal(SIGUSR1, [](int) { count = 0; });
  const Gpu gpu;
  const cl::Buffer buffer =
      gpu.Upload(Words(gpu.device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>() * 4096));
  const cl_uint rounds = gpu.device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU ? 300 : 100'000;
  cl::Event previous = gpu.Launch("churn", buffer, rounds);
  previous.wait();
  Say("saturating");
  for (; !InputClosed(); ++count)
    std::exchange(previous, gpu.Launch("churn", buffer, rounds)).wait();
  Say("kernels", count);
}

// Gives the time of patterns that should each take one round trip.
void Trips(const Arguments&) {
  const Gpu gpu;
  Solver solver(gpu, 1024);
  cl::Kernel kernel(gpu.program, "add");
  kernel.setArg(0, solver.buffer);
  kernel.setArg(1, 0U);
  const auto best = [](const std::function<void()>& work) {
    return std::min({MillisecondsOf(work), MillisecondsOf(work), MillisecondsOf(work)});
  };
  solver.Step();
  Say("step", best([&] { solver.Step(); }));
  Say("thousand", best([&] {
        for (int i = 0; i < 1000; ++i)
          gpu.queue.enqueueNDRangeKernel(kernel, cl::NullRange, 64, 64);
        gpu.queue.finish();
      }));
}

// Fills the buffer, on the device, with words that no link can compress.
void Scramble(const Gpu& gpu, const cl::Buffer& buffer) {
  cl::Kernel scramble(gpu.Build("kernel void scramble(global uint* a) { uint at = "
                                "get_global_id(0); a[at] = at * 2654435761u; }"),
                      "scramble");
  scramble.setArg(0, buffer);
  gpu.queue.enqueueNDRangeKernel(scramble, cl::NullRange, buffer.getInfo<CL_MEM_SIZE>() / 4, 64);
}

// FLAGS: maps and unmaps 16 MiB.
void Map(const Arguments& arguments) {
  const Gpu gpu;
  const cl::Buffer buffer(gpu.context, 0, 16 << 20);
  Scramble(gpu, buffer);
  const cl_map_flags flags = std::stoul(arguments.at(0));
  auto* mapped =
      static_cast<cl_uint*>(gpu.queue.enqueueMapBuffer(buffer, CL_TRUE, flags, 0, 16 << 20));
  if (flags != CL_MAP_READ) std::generate_n(mapped, 4 << 20, std::mt19937(1));
  gpu.queue.enqueueUnmapMemObject(buffer, mapped);
  gpu.queue.finish();
}

// Maps 16 MiB ten times, while the program and the device each change a word of it.
void Remap(const Arguments&) {
  const Gpu gpu;
  Words model(4 << 20);
  for (cl_uint at = 0; at < model.size(); ++at) model[at] = at * 2654435761U;
  const size_t bytes = model.size() * 4;
  const cl::Buffer buffer(gpu.context, 0, bytes);
  Scramble(gpu, buffer);
  for (cl_uint round = 0; round < 10; ++round) {
    auto* mapped = static_cast<cl_uint*>(
        gpu.queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes));
    Expect(std::equal(model.begin(), model.end(), mapped));
    const size_t ours = round * 400'003;
    const size_t theirs = model.size() - 1 - ours;
    // Every other round changes nothing, so that there is nothing to send.
    mapped[ours] = model[ours] += round % 2;
    gpu.queue.enqueueUnmapMemObject(buffer, mapped);
    gpu.queue.enqueueFillBuffer(buffer, model[theirs] = round, theirs * 4, 4);
  }
}

// MIB random|sparse: writes and reads that much.
void Stream(const Arguments& arguments) {
  const Gpu gpu;
  Words words(std::stoul(arguments.at(0)) << 18);
  const size_t step = arguments.at(1) == "sparse" ? 20 : 1;
  std::mt19937 random(1);
  for (size_t at = 0; at < words.size(); at += step) words[at] = random();
  Expect(gpu.Download(gpu.Upload(words)) == words);
}

// MIB: makes and releases a buffer, and waits until its input closes.
void Release(const Arguments& arguments) {
  const Gpu gpu;
  (void)cl::Buffer(gpu.context, 0, std::stoul(arguments.at(0)) << 20);
  Say("released");
  InputClosed(-1);
}

// MIB: writes and reads that much while another thread makes small calls.
void Bulk(const Arguments& arguments) {
  const Gpu gpu;
  Gpu second = gpu;
  second.queue = cl::CommandQueue(gpu.context, gpu.device);
  Solver solver(second, 64);
  solver.Step();
  Words words = Iota(std::stoul(arguments.at(0)) << 18);
  const cl::Buffer buffer(gpu.context, 0, words.size() * 4);
  const int64_t before = ResidentKib(getpid());
  auto moved = std::async(std::launch::async, [&] {
    gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, words.size() * 4, words.data());
    std::ranges::fill(words, 0);
    gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, words.size() * 4, words.data());
  });
  while (moved.wait_for(1ms) != std::future_status::ready) solver.Step();
  moved.get();
  for (size_t i = 0; i < words.size(); ++i) Expect(words[i] == static_cast<cl_uint>(i));
  Say("steps", solver.steps, "grew", std::stoll(ProcessField(getpid(), "VmHWM")) - before);
}

// LAUNCHES: makes a tenth of them, waits for SIGUSR1, makes them all and waits for its input to
// close.
void Launches(const Arguments& arguments) {
  static std::atomic<bool> go = false;
  std::signal(SIGUSR1, [](int) { go = true; });
  const Gpu gpu;
  const cl::Buffer counter = gpu.Upload({0});
  cl::Kernel kernel(gpu.program, "add");
  kernel.setArg(0, counter);
  kernel.setArg(1, 1U);
  cl_uint launched = 0;
  for (const size_t count : {std::stoul(arguments.at(0)) / 10, std::stoul(arguments.at(0))}) {
    for (size_t i = 0; i < count; ++i, ++launched) {
      cl::Event event;
      gpu.queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, 1, nullptr, &event);
    }
    Expect(gpu.Download(counter)[0] == launched);
    Say(go ? "done" : "warm");
    Eventually([] { return go.load(); });
  }
  InputClosed(-1);
}

// "read" or "print": stops itself while the worker has more to send than its channel holds.
void Neglect(const Arguments& arguments) {
  Gpu gpu;
  gpu.context = cl::Context(gpu.device, nullptr, [](const char* cause, const void*, size_t, void*) {
    std::this_thread::sleep_for(300ms);
    Say("notified", cause);
  });
  gpu.queue = cl::CommandQueue(gpu.context, gpu.device);
  gpu.program = gpu.Build(kKernels + std::string(R"(
      kernel void say(global uint* a, uint n) { printf("%u%s\n", n, ")") +
                          std::string(200, '.') + "\"); }");
  Words words(2 << 20);
  const cl::Buffer buffer = gpu.Upload(Iota(words.size()));
  const cl::Buffer lines = gpu.Upload(Words(64));
  // Keeps the rest back until this process has stopped.
  gpu.Launch("churn", gpu.Upload({0}), 50'000'000);
  if (arguments.at(0) == "read") {
    gpu.queue.enqueueReadBuffer(buffer, CL_FALSE, 0, words.size() * 4, words.data());
  } else {
    for (cl_uint i = 0; i < 200; ++i) gpu.Launch("say", lines, i);
  }
  std::this_thread::sleep_for(20ms);
  Say("stopping");
  std::raise(SIGSTOP);
  // So that a failure reaches the listener on another thread, which is still in it at the finish.
  std::this_thread::sleep_for(100ms);
  gpu.queue.finish();
  Expect(gpu.Download(buffer) == Iota(words.size()));
}

// Makes a sampler while a kernel runs.
void Overlap(const Arguments&) {
  const Gpu gpu;
  const cl::Buffer buffer = gpu.Upload({0});
  gpu.Launch("add", buffer, 1);
  const cl::Sampler sampler(gpu.context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST);
  Expect(gpu.Download(buffer)[0] == 1);
  Say("solved");
}

// Runs a brief kernel that no cache has, and that takes long to compile.
void Unrolled(const Arguments&) {
  Gpu gpu;
  std::string source = "kernel void k(global uint* a, uint x) { x += " +
                       std::to_string(Clock::now().time_since_epoch().count()) + ";";
  for (int i = 0; i < 1500; ++i) source += "x = (x ^ (x >> 7)) * a[x & 63] + 1;";
  gpu.program = gpu.Build(source + "a[0] = x; }");
  gpu.Launch("k", gpu.Upload(Words(64)), 1).wait();
  Say("solved");
}

// MIB: allocates that much more at each SIGUSR1, until its input closes.
void Grow(const Arguments& arguments) {
  static std::atomic<size_t> wanted = 1;
  std::signal(SIGUSR1, [](int) { ++wanted; });
  const Gpu gpu;
  std::vector<cl::Buffer> buffers;
  while (!InputClosed(5)) {
    if (buffers.size() == wanted) continue;
    buffers.emplace_back(gpu.context, 0, std::stoul(arguments.at(0)) << 20);
    Say("holding", buffers.size());
  }
}

void Platforms(const Arguments&) {
  std::vector<cl::Platform> platforms;
  ErrorOf([&] { cl::Platform::get(&platforms); });
  Say("platforms", platforms.size());
  for (const cl::Platform& platform : platforms)
    Say(platform.getInfo<CL_PLATFORM_NAME>(), "on", ServerOf(platform));
}

// MIB: gives AMD's figure of free memory with no job, and then while it holds that much.
void Free(const Arguments& arguments) {
  const auto free_mib = [device = FirstDevice()] {
    size_t kib = 0;
    device.getInfo(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, &kib);
    return kib >> 10;
  };
  Say("listed", free_mib());
  InputClosed(-1);
  Say("later", free_mib());
  const Gpu gpu;
  const cl::Buffer buffer(gpu.context, 0, std::stoul(arguments.at(0)) << 20);
  Say("holding", free_mib());
}

}  // namespace
}  // namespace clutch::test

int main(int argc, char** argv) try {
  namespace test = clutch::test;
  test::Parts parts = {
      {"solve", test::Solve},       {"busy", test::Busy},         {"doomed", test::Doomed},
      {"stuck", test::Stuck},       {"hold", test::Hold},         {"build", test::Build},
      {"saturate", test::Saturate}, {"trips", test::Trips},       {"map", test::Map},
      {"remap", test::Remap},       {"bulk", test::Bulk},         {"stream", test::Stream},
      {"release", test::Release},   {"launches", test::Launches}, {"platforms", test::Platforms},
      {"neglect", test::Neglect},   {"overlap", test::Overlap},   {"unrolled", test::Unrolled},
      {"grow", test::Grow},         {"blank", test::Blank},       {"free", test::Free}};
  parts.merge(test::HostParts());
  parts.merge(test::NeighbourParts());
  parts.merge(test::NomadParts());
  parts.at(argc > 1 ? argv[1] : "")({argv + 2, argv + argc});
  return 0;
} catch (const cl::Error& error) {
  std::cout << "error " << error.err() << " in " << error.what() << '\n' << std::flush;
  return 1;
} catch (const std::exception& error) {
  std::cout << "usage: " << error.what() << '\n' << std::flush;
  return 3;
}

// A program with state of every kind, for jobs that are paused and moved.
#include <atomic>
#include <csignal>
#include <memory>

#include "tests/support/actor.h"

namespace clutch::test {
namespace {

constexpr char kSampling[] = R"(
kernel void sample(global uint* a, read_only image2d_t image, sampler_t sampler, local uint* scratch) {
  scratch[0] = read_imageui(image, sampler, (int2)(-3, 1)).x;
  a[0] += scratch[0];
})";

cl::Program FromBinary(const Gpu& gpu) {
  cl::Program program(gpu.context, {gpu.device}, gpu.program.getInfo<CL_PROGRAM_BINARIES>());
  program.build();
  return program;
}

// One input is compiled again afterwards, and both are released.
cl::Program FromLink(const Gpu& gpu) {
  cl::Program callee(gpu.context, "uint step_of(void) { return STEP; }");
  cl::Program caller(
      gpu.context,
      "uint step_of(void); kernel void add(global uint* a) { a[get_global_id(0)] += step_of(); }");
  callee.compile("-DSTEP=1");
  caller.compile();
  cl::Program linked = cl::linkProgram(callee, caller);
  callee.compile("-DSTEP=9");
  return linked;
}

class Belongings {
 public:
  Belongings() {
    const cl_buffer_region range = {4096, 4096};
    part_ = gpu_.Upload(Words(4096)).createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &range);
    Words pixels = Iota(kImageWidth * kImageHeight, 7 - kImageWidth);
    image_ = cl::Image2D(gpu_.context, CL_MEM_COPY_HOST_PTR, {CL_R, CL_UNSIGNED_INT32}, kImageWidth,
                         kImageHeight, 0, pixels.data());
    sampling_.setArg(0, sampled_);
    sampling_.setArg(1, image_);
    sampling_.setArg(2, sampler_);
    sampling_.setArg(3, cl::Local(4));
    from_binary_.setArg(0, wrapped_);
    from_binary_.setArg(1, 1U);
    linked_.setArg(0, part_);
    clBuildProgram(broken_(), 0, nullptr, nullptr, nullptr, nullptr);
    Leave();
  }

  // Finishes what was left open, checks all, and leaves it open again.
  void Use() {
    ++uses_;
    Expect(StatusOf(held_) == CL_QUEUED && callbacks_ == uses_ - 1);
    Expect(mapped_words_[7] == uses_ - 1);
    mapped_words_[7] = uses_;
    gpu_.queue.enqueueUnmapMemObject(mapped_, mapped_words_);
    gate_.setStatus(CL_COMPLETE);
    timed_.enqueueNDRangeKernel(sampling_, cl::NullRange, 1, 1);
    timed_.enqueueNDRangeKernel(from_binary_, cl::NullRange, own_.size(), 64);
    timed_.finish();
    Expect(held_.getProfilingInfo<CL_PROFILING_COMMAND_START>() >= latest_time_);
    latest_time_ = held_.getProfilingInfo<CL_PROFILING_COMMAND_END>();
    Expect(Eventually([&] { return callbacks_ == uses_; }));

    Expect(gpu_.Download(part_) == Words(1024, uses_));
    Expect(gpu_.Download(sampled_)[0] == 7 * uses_);
    Expect(gpu_.Download(mapped_)[7] == uses_);
    void* own = gpu_.queue.enqueueMapBuffer(wrapped_, CL_TRUE, CL_MAP_READ, 0, own_.size() * 4);
    Expect(own == own_.data() && own_ == Iota(own_.size(), uses_));
    gpu_.queue.enqueueUnmapMemObject(wrapped_, own);
    Words pixels(kImageWidth * kImageHeight);
    gpu_.queue.enqueueReadImage(image_, CL_TRUE, {}, {kImageWidth, kImageHeight, 1}, 0, 0,
                                pixels.data());
    Expect(pixels == Iota(pixels.size(), 7 - kImageWidth));
    // A kernel object that is new.
    gpu_.Launch("add", large_, 1);
    Expect(gpu_.Download(large_) == Iota(kLargeWords, uses_));
    Expect(broken_.getBuildInfo<CL_PROGRAM_BUILD_STATUS>(gpu_.device) == CL_BUILD_ERROR);
    Leave();
    Say("used", uses_);
  }

 private:
  // Both are copied in several chunks.
  static constexpr cl_uint kImageWidth = 1000;
  static constexpr size_t kImageHeight = 1100;
  static constexpr size_t kLargeWords = (size_t{5} << 18) + 64;

  void Leave() {
    mapped_words_ = static_cast<cl_uint*>(
        gpu_.queue.enqueueMapBuffer(mapped_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, 4 << 16));
    gate_ = cl::UserEvent(gpu_.context);
    const std::vector<cl::Event> after = {gate_};
    timed_.enqueueNDRangeKernel(linked_, cl::NullRange, 1024, 64, &after, &held_);
    held_.setCallback(
        CL_COMPLETE,
        [](cl_event, cl_int, void* count) { ++*static_cast<std::atomic<cl_uint>*>(count); },
        &callbacks_);
  }

  const Gpu gpu_;
  const cl::CommandQueue timed_{gpu_.context, gpu_.device, CL_QUEUE_PROFILING_ENABLE};
  Words own_ = Iota(1 << 17);
  const cl::Buffer wrapped_{gpu_.context, CL_MEM_USE_HOST_PTR, own_.size() * 4, own_.data()};
  const cl::Buffer large_ = gpu_.Upload(Iota(kLargeWords));
  const cl::Buffer mapped_ = gpu_.Upload(Words(1 << 16), CL_MEM_ALLOC_HOST_PTR);
  const cl::Buffer sampled_ = gpu_.Upload({0});
  cl::Buffer part_;
  cl::Image2D image_;
  const cl::Sampler sampler_{gpu_.context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST};
  cl::Kernel sampling_{gpu_.Build(kSampling), "sample"};
  cl::Kernel from_binary_{FromBinary(gpu_), "add"};
  cl::Kernel linked_{FromLink(gpu_), "add"};
  const cl::Program broken_{gpu_.context, "kernel void k("};
  cl_uint* mapped_words_ = nullptr;
  cl::UserEvent gate_;
  cl::Event held_;
  std::atomic<cl_uint> callbacks_ = 0;
  cl_ulong latest_time_ = 0;
  cl_uint uses_ = 0;
};

// Checks and changes all of it at each SIGUSR1, until its input closes.
void Nomad(const Arguments&) {
  static std::atomic<bool> wanted = true;
  std::signal(SIGUSR1, [](int) { wanted = true; });
  // Left as it is, with commands that never run.
  static Belongings& belongings = *new Belongings;
  do {
    if (wanted.exchange(false)) belongings.Use();
  } while (!InputClosed(2));
}

// Once its input closes, works in a context of all the platform's devices.
void Spread(const Arguments&) {
  const Gpu gpu;
  Say("spreading");
  InputClosed(-1);
  std::vector<cl::Device> all;
  cl::Platform(gpu.device.getInfo<CL_DEVICE_PLATFORM>()).getDevices(CL_DEVICE_TYPE_ALL, &all);
  Gpu wide = gpu;
  wide.context = cl::Context(all);
  wide.queue = cl::CommandQueue(wide.context, all.back());
  Expect(wide.Download(wide.Upload(Iota(64))) == Iota(64));
}

// COUNT: wraps that many arrays, and once its input closes, changes each.
void Wrapper(const Arguments& arguments) {
  const Gpu gpu;
  std::vector<Words> arrays(std::stoul(arguments.at(0)), Iota(1 << 16));
  std::vector<cl::Buffer> buffers;
  buffers.reserve(arrays.size());
  for (Words& array : arrays)
    buffers.emplace_back(gpu.context, CL_MEM_USE_HOST_PTR, array.size() * 4, array.data());
  gpu.Launch("add", buffers.back(), 0).wait();
  Say("wrapped");
  InputClosed(-1);
  for (const cl::Buffer& buffer : buffers) gpu.Launch("add", buffer, 1);
  for (const cl::Buffer& buffer : buffers) Expect(gpu.Download(buffer) == Iota(1 << 16, 1));
}

// Counts in a program-scope variable, and again once its input closes.
void Counter(const Arguments&) {
  Gpu gpu;
  gpu.program = gpu.Build(
      "global uint n; kernel void add(global uint* a, uint by) { *a = n += by; }", "-cl-std=CL2.0");
  const cl::Buffer count = gpu.Upload({0});
  gpu.Launch("add", count, 1).wait();
  Say("counting");
  InputClosed(-1);
  gpu.Launch("add", count, 1);
  Expect(gpu.Download(count)[0] == 2);
}

// Stops itself while a kernel prints more than the rings hold.
void Chatter(const Arguments&) {
  Gpu gpu;
  gpu.program = gpu.Build(R"(kernel void add(global uint* a, uint lines) {
    for (uint i = 0; i < lines; ++i) printf("%099u\n", a[0]++);
  })");
  const cl::Buffer count = gpu.Upload({0});
  gpu.Launch("add", count, 0).wait();
  gpu.Launch("add", count, 50'000);
  gpu.queue.flush();
  std::raise(SIGSTOP);
  Expect(gpu.Download(count)[0] == 50'000);
}

}  // namespace

Parts NomadParts() {
  return {{"nomad", Nomad},
          {"counter", Counter},
          {"chatter", Chatter},
          {"spread", Spread},
          {"wrapper", Wrapper}};
}

}  // namespace clutch::test

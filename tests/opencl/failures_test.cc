// What a program learns when the driver refuses or fails something. These need the simulated GPU.
#include <mutex>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

// Each test has a context of its own, since a failure can end one.
class Failures : public testing::Test, protected Gpu {
 protected:
  void SetUp() override {
    if (habits.empty()) GTEST_SKIP() << "needs the simulated GPU";
    const auto note = [](const char* text, const void*, size_t, void* self) {
      const std::lock_guard lock(static_cast<Failures*>(self)->mutex_);
      static_cast<Failures*>(self)->notices_ += text;
    };
    context = cl::Context(device, nullptr, note, this);
    queue = cl::CommandQueue(context, device);
    other = cl::CommandQueue(context, device);
    program = Build(kKernels);
    buffer = Upload(Iota(1024));
    queue.finish();
  }
  void TearDown() override {
    if (!habits.empty()) SetFaults(*this, "");
  }

  std::string Notices() {
    const std::lock_guard lock(mutex_);
    return notices_;
  }
  // Whether a context outlives a command that fails on the device.
  bool Recovers() const { return habits != "nvidia"; }

  const std::string habits = SimulatedHabits(*this);
  cl::CommandQueue other;
  cl::Buffer buffer;

 private:
  std::mutex mutex_;
  std::string notices_;
};

TEST_F(Failures, WhatFollowsAFailedFillFailsUntilTheProgramIsTold) {
  for (const std::string how : {"refuse", "fail"}) {
    SetFaults(*this, "clEnqueueFillBuffer times=1 " + how + "=-5");
    const std::string earlier = Notices();
    queue.enqueueFillBuffer(buffer, 7U, 0, 4096);
    // By now the failure has come back, and nothing is left in the queue.
    EXPECT_TRUE(Eventually([&] { return Notices() != earlier; }, 5s));
    Words words(1024);
    cl::Event read;
    queue.enqueueReadBuffer(buffer, CL_FALSE, 0, 4096, words.data(), nullptr, &read);
    EXPECT_CL_ERROR(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, read.wait());
    if (how == "fail" && !Recovers()) return;
    queue.enqueueFillBuffer(buffer, 8U, 0, 4096);
    EXPECT_EQ(Download(buffer), Words(1024, 8));
  }
}

TEST_F(Failures, WhatFollowsARefusedCommandDoesNotRun) {
  const cl::Buffer target = Upload(Words(64));
  SetFaults(*this, "clEnqueueFillBuffer stall=50 refuse=-4");
  cl::Event fill;
  queue.enqueueFillBuffer(buffer, 7U, 0, 4096, nullptr, &fill);
  Launch("add", target, 1);
  Launch("add", target, 1, &other, {fill});
  EXPECT_EQ(clFinish(queue()), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT_EQ(clFinish(other()), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT_EQ(Download(target), Words(64));
}

TEST_F(Failures, EachQueueReportsAFailureThatItInherits) {
  SetFaults(*this, "clEnqueueFillBuffer fail=-5");
  cl::Event fill;
  queue.enqueueFillBuffer(buffer, 7U, 0, 4096, nullptr, &fill);
  const std::vector<cl::Event> waits = {fill};
  other.enqueueMarkerWithWaitList(&waits);
  EXPECT_EQ(clFinish(queue()), CL_OUT_OF_RESOURCES);
  EXPECT_EQ(clFinish(other()), CL_OUT_OF_RESOURCES);
  EXPECT_EQ(clFinish(other()), CL_SUCCESS);
}

TEST_F(Failures, ABufferThatNeverGotItsContentsIsNeverUsed) {
  SetFaults(*this, "clEnqueueWriteBuffer times=1 refuse=-5");
  cl::Buffer spoilt;
  if (ErrorOf([&] { spoilt = Upload(Iota(64)); }) != CL_SUCCESS) return;
  EXPECT_EQ(clFinish(queue()), CL_OUT_OF_RESOURCES);
  EXPECT_CL_ERROR(CL_OUT_OF_RESOURCES, Download(spoilt));
  EXPECT_CL_ERROR(CL_OUT_OF_RESOURCES, Download(spoilt));
  EXPECT_EQ(Download(buffer), Iota(1024));
}

TEST_F(Failures, NoCommandOfABatchFailsUnseen) {
  cl::Kernel add(program, "add");
  add.setArg(0, buffer);
  add.setArg(1, 1U);
  // Until the worker knows the kernel to be brief.
  for (int i = 0; i < 200; ++i) {
    queue.enqueueNDRangeKernel(add, cl::NullRange, 64, 64);
    if (i % 20 == 0) queue.finish();
  }
  queue.finish();
  SetFaults(*this, "clEnqueueNDRangeKernel times=1 stall=20; clEnqueueND* skip=9 times=1 fail=-5");
  for (int i = 0; i < 30; ++i) queue.enqueueNDRangeKernel(add, cl::NullRange, 64, 64);
  EXPECT_EQ(clFinish(queue()), CL_OUT_OF_RESOURCES);
}

TEST_F(Failures, ARefusedContextOrQueueIsNotMade) {
  SetFaults(*this, "clCreateContext refuse=-2; clCreateCommandQueue refuse=-6");
  EXPECT_CL_ERROR(CL_DEVICE_NOT_AVAILABLE, (void)cl::Context(device));
  // The first may be those that earlier tests have released.
  std::vector<cl::CommandQueue> queues;
  EXPECT_CL_ERROR(CL_OUT_OF_HOST_MEMORY,
                  while (queues.size() < 3) queues.emplace_back(context, device));
  EXPECT_EQ(Download(buffer), Iota(1024));
}

TEST_F(Failures, AnOutOfOrderQueueMakesDoWithTheDriverQueuesThatItGets) {
  if (!(device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE))
    GTEST_SKIP();
  const cl::CommandQueue loose(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  SetFaults(*this, "clCreateCommandQueue refuse=-5; clEnqueueFillBuffer delay=5");
  for (size_t part = 0; part < 4; ++part) loose.enqueueFillBuffer(buffer, 7U, part * 1024, 1024);
  loose.finish();
  EXPECT_EQ(Download(buffer), Words(1024, 7));
}

TEST_F(Failures, TheContextsCallbackHearsTheCause) {
  SetFaults(*this, "clEnqueueFillBuffer refuse=-5");
  queue.enqueueFillBuffer(buffer, 7U, 0, 4096);
  EXPECT_EQ(clFinish(queue()), CL_OUT_OF_RESOURCES);
  EXPECT_TRUE(Eventually([&] { return !Notices().empty(); }, 5s));
  EXPECT_THAT(Notices(), testing::HasSubstr("clEnqueueFillBuffer failed with error -5"));
}

TEST_F(Failures, ARefusedLaunchKeepsItsWaitsForTheRetry) {
  SetFaults(*this, "clEnqueueFillBuffer delay=50; clEnqueueNDRangeKernel size=1024 refuse=-54");
  if (device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>() < 512) GTEST_SKIP();
  std::vector<cl::Event> filled(1);
  other.enqueueFillBuffer(buffer, 7U, 0, 4096, nullptr, filled.data());
  cl::Kernel add(program, "add");
  add.setArg(0, buffer);
  add.setArg(1, 1U);
  queue.enqueueBarrierWithWaitList(&filled);
  EXPECT_CL_ERROR(CL_INVALID_WORK_GROUP_SIZE,
                  queue.enqueueNDRangeKernel(add, cl::NullRange, 1024, 512));
  for (const size_t half : {0, 512}) queue.enqueueNDRangeKernel(add, half, 512, 64);
  EXPECT_EQ(Download(buffer), Words(1024, 8));
}

TEST_F(Failures, NewMemoryNeverShowsWhatItHeldBefore) {
  // With nothing of its own to reuse.
  const Gpu fresh;
  SetFaults(fresh, "clEnqueueFillBuffer delay=20");
  const cl::Buffer first(fresh.context, 0, 4096);
  EXPECT_EQ(fresh.Download(first), Words(1024));
  Words pixels(64, 1);
  fresh.queue.enqueueReadImage(cl::Image2D(fresh.context, 0, {CL_RGBA, CL_UNSIGNED_INT8}, 8, 8),
                               CL_TRUE, {}, {8, 8, 1}, 0, 0, pixels.data());
  EXPECT_EQ(pixels, Words(64));
  SetFaults(fresh, "clEnqueueFillBuffer times=1 delay=20 fail=-5");
  cl::Buffer uncleared(fresh.context, 0, 4096);
  const cl::Buffer cleared(fresh.context, 0, 4096);
  EXPECT_NE(ErrorOf([&] { fresh.Download(uncleared); }), CL_SUCCESS);
  EXPECT_NE(ErrorOf([&] { fresh.Download(uncleared); }), CL_SUCCESS);
  if (!Recovers()) return;
  EXPECT_EQ(fresh.Download(cleared), Words(1024));
  uncleared = cl::Buffer();
  EXPECT_EQ(fresh.Download(cl::Buffer(fresh.context, 0, 4096)), Words(1024));
}

TEST_F(Failures, ReleasedMemoryIsReusedAndGivenBackWhenIdle) {
  const Gpu own;
  constexpr size_t kWords = 1 << 20;
  const auto step = [&](cl_uint first, size_t words) {
    const cl::Buffer frame = own.Upload(Iota(words, first), CL_MEM_ALLOC_HOST_PTR);
    const cl::Image2D image(own.context, 0, {CL_RGBA, CL_UNSIGNED_INT8}, 64, 64);
    own.Launch("add", frame, 1);
    EXPECT_EQ(own.Download(frame), Iota(words, first + 1));
  };
  step(0, kWords);
  const int64_t held = SetFaults(own, "clCreateBuffer refuse=-5; clCreateImage refuse=-5").bytes;
  step(7, kWords);
  step(9, kWords - 64);
  EXPECT_TRUE(Eventually([&] { return SetFaults(own, "").bytes <= held - 4 * int64_t{kWords}; }));
}

// To free it, NVIDIA's driver would wait for the kernel, and the job's other commands with it.
TEST_F(Failures, WhatIsKeptForReuseDoesNotExpireUnderAKernel) {
  const Gpu own;
  const cl::Buffer word = own.Upload({0});
  own.Launch("add", word, 1).wait();
  own.Download(own.Upload(Iota(1 << 20), CL_MEM_ALLOC_HOST_PTR));
  SetFaults(own, "clEnqueueNDRangeKernel times=1 delay=2000");
  const cl::Event slow = own.Launch("add", word, 1);
  own.queue.flush();
  const DriverCounts kept = SetFaults(own, "");
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  const DriverCounts later = SetFaults(own, "");
  if (StatusOf(slow) == CL_COMPLETE) GTEST_SKIP() << "the machine is too busy";
  EXPECT_GE(later.bytes, kept.bytes);
  EXPECT_GE(later.pins, kept.pins);
  slow.wait();
  EXPECT_TRUE(Eventually([&] { return SetFaults(own, "").bytes < kept.bytes; }));
}

TEST_F(Failures, WhatIsKeptForReuseNeverFillsTheDevice) {
  const size_t total = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>();
  cl_uint word = 0;
  queue.enqueueReadBuffer(cl::Buffer(context, 0, total / 17), CL_TRUE, 0, sizeof word, &word);
  EXPECT_CL_ERROR(CL_SUCCESS, cl::Buffer(context, 0, total - total / 32));
}

TEST_F(Failures, ABufferThatIsReleasedWhileItIsClearedLeavesRoomForTheNext) {
  const size_t bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>() / 16 * 9;
  SetFaults(*this, "clEnqueueFillBuffer times=2 delay=100");
  // The first goes with its context.
  EXPECT_CL_ERROR(CL_SUCCESS, cl::Buffer(cl::Context(device), 0, bytes));
  for (int i = 0; i < 2; ++i) EXPECT_CL_ERROR(CL_SUCCESS, cl::Buffer(context, 0, bytes));
}

TEST_F(Failures, AFullDeviceRefusesMemoryAndTakesItOnceThereIsRoom) {
  const size_t bytes = device.getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>() / 16 * 9;
  cl::Buffer first(context, 0, bytes);
  EXPECT_CL_ERROR(CL_MEM_OBJECT_ALLOCATION_FAILURE, cl::Buffer(context, 0, bytes));
  first = cl::Buffer();
  EXPECT_TRUE(Eventually([&] { return static_cast<size_t>(SetFaults(*this, "").bytes) < bytes; }));
  EXPECT_CL_ERROR(CL_SUCCESS, cl::Buffer(context, 0, bytes));
}

TEST_F(Failures, AFlushThatFailsIsTriedAgain) {
  SetFaults(*this, "clFlush times=5 refuse=-5");
  queue.enqueueFillBuffer(buffer, 7U, 0, 4096);
  EXPECT_EQ(Download(buffer), Words(1024, 7));
}

TEST_F(Failures, TimesThatTheDriverWithholdsAreNotMadeUp) {
  SetFaults(*this, "clGetEventProfilingInfo refuse=-5");
  const cl::CommandQueue timed(context, device, CL_QUEUE_PROFILING_ENABLE);
  const cl::Event event = Launch("add", buffer, 1, &timed);
  event.wait();
  EXPECT_CL_ERROR(CL_PROFILING_INFO_NOT_AVAILABLE,
                  event.getProfilingInfo<CL_PROFILING_COMMAND_END>());
}

TEST_F(Failures, KernelsThatCannotBeDescribedGiveTheDriversError) {
  for (const std::string call : {"clCreateKernel*", "clGetKernelInfo"}) {
    SetFaults(*this, call + " refuse=-6");
    EXPECT_CL_ERROR(CL_OUT_OF_HOST_MEMORY, cl::Kernel(Build(kKernels), "add")) << call;
  }
}

TEST_F(Failures, TransfersWorkWhereTheDriverWillNotPin) {
  SetFaults(*this, "clEnqueueMapBuffer refuse=-12");
  EXPECT_EQ(Download(Upload(Iota(1 << 18), CL_MEM_ALLOC_HOST_PTR)), Iota(1 << 18));
}

TEST_F(Failures, PinnedBuffersShareOneOfTheDriversQueues) {
  const int64_t before = SetFaults(*this, "").queues;
  std::vector<Words> arrays(20, Iota(1 << 15));
  std::vector<cl::Buffer> buffers;
  buffers.reserve(arrays.size());
  for (Words& array : arrays)
    buffers.emplace_back(context, CL_MEM_USE_HOST_PTR, array.size() * 4, array.data());
  EXPECT_EQ(Download(buffers.back()), Iota(1 << 15));
  // Clearing and first contents have one each too.
  EXPECT_LE(SetFaults(*this, "").queues, before + 3);
}

TEST_F(Failures, AReleasedContextLeavesNothingInTheDriver) {
  const auto held = [&] {
    const DriverCounts counts = SetFaults(*this, "");
    return std::tuple(counts.queues, counts.pins, counts.allocations, counts.bytes);
  };
  const auto before = held();
  {
    const Gpu brief;
    Words host(1 << 18);
    const cl::Buffer used(brief.context, CL_MEM_USE_HOST_PTR, host.size() * 4, host.data());
    brief.Launch("add", used, 1);
    EXPECT_EQ(brief.Download(brief.Upload(Iota(1 << 18), CL_MEM_ALLOC_HOST_PTR)), Iota(1 << 18));
    EXPECT_GT(held(), before);
  }
  // Other contexts give their idle staging back meanwhile.
  EXPECT_TRUE(Eventually([&] {
    const auto [queues, pins, allocations, bytes] = held();
    return queues <= get<0>(before) && pins <= get<1>(before) && allocations <= get<2>(before) &&
           bytes <= get<3>(before);
  }));
}

}  // namespace
}  // namespace clutch::test

// What real drivers take and answer beyond the specification. Each of these runs on whichever
// driver has the habit: the simulated GPU in CI, and real ones elsewhere.
#include <CL/cl_icd.h>

#include "proto/base/extensions.h"
#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

constexpr cl_mem_flags kUsePersistentMemory = 1 << 6;

class Drivers : public OpenCl {
 protected:
  bool IsRocm() const { return HasExtension("cl_amd_device_attribute_query"); }

  cl::Kernel KernelOver(const cl::Buffer& out, const std::string& source,
                        const std::string& options = "") const {
    cl::Kernel kernel(Build(source, options), "k");
    kernel.setArg(0, out);
    return kernel;
  }
  cl::Kernel GroupSizeKernel(const cl::Buffer& out, size_t required) const {
    return KernelOver(out, "__attribute__((reqd_work_group_size(" + std::to_string(required) +
                               ", 1, 1))) kernel void k(global uint* a) {"
                               " a[get_global_id(0)] = get_local_size(0); }");
  }
};

TEST_F(Drivers, ReportNoLaterVersionThanIsServed) {
  const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
  for (const std::string& version :
       {device.getInfo<CL_DEVICE_VERSION>(), platform.getInfo<CL_PLATFORM_VERSION>()})
    EXPECT_THAT(version, testing::ContainsRegex("^OpenCL (1\\..|2\\..|3\\.0) "));
  EXPECT_LT(DeviceValue<cl_version>(CL_DEVICE_NUMERIC_VERSION), CL_MAKE_VERSION(3, 1, 0));
  // As a loader for OpenCL 3.1 calls clGetKernelSuggestedLocalWorkSize.
  using Slot = cl_int (*)();
  const auto* table = *reinterpret_cast<const cl_icd_dispatch* const*>(queue());
  EXPECT_EQ((*reinterpret_cast<const Slot*>(table + 1))(), CL_INVALID_OPERATION);
}

TEST_F(Drivers, EachAdvertisedExtensionHasItsCallAndItsQueries) {
  const auto is_answered = [&](NameRange names) {
    size_t size = 0;
    for (cl_uint name = names.first; name <= names.last; ++name) {
      if (clGetDeviceInfo(device(), name, 0, nullptr, &size) == CL_SUCCESS) return true;
    }
    return names.first > names.last;
  };
  for (const Extension& extension : kExtensions) {
    if (!HasExtension(extension.name)) continue;
    EXPECT_TRUE(is_answered(extension.device_queries)) << extension.name;
    if (extension.call.empty()) continue;
    EXPECT_NE(clGetExtensionFunctionAddressForPlatform(device.getInfo<CL_DEVICE_PLATFORM>(),
                                                       std::string(extension.call).c_str()),
              nullptr);
  }
  if (SimulatedHabits(*this) != "mesa") return;
  EXPECT_TRUE(HasExtension("cl_khr_kernel_clock") && HasExtension("cl_ext_float_atomics"));
  constexpr cl_uint kSpirvExtensions = 0x12BA;
  using Names = std::array<const char*, 2>;
  EXPECT_THAT(DeviceValue<Names>(kSpirvExtensions),
              testing::ElementsAre(testing::StrEq("SPV_KHR_expect_assume"),
                                   testing::StrEq("SPV_KHR_shader_clock")));
}

TEST_F(Drivers, RocmRunsGroupsPastTheLimitThatItReports) {
  if (!IsRocm()) GTEST_SKIP();
  ASSERT_EQ(device.getInfo<CL_DEVICE_MAX_WORK_GROUP_SIZE>(), 256U);
  const cl::Buffer out = Upload(Words(1024));
  queue.enqueueNDRangeKernel(GroupSizeKernel(out, 1024), cl::NullRange, 1024, 1024);
  EXPECT_EQ(Download(out), Words(1024, 1024));
}

TEST_F(Drivers, ARequiredGroupSizeNeedNotBeRepeated) {
  const cl::Buffer out = Upload(Words(128));
  const cl::Kernel kernel = GroupSizeKernel(out, 32);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 128);
  EXPECT_EQ(Download(out), Words(128, 32));
  EXPECT_CL_ERROR(CL_INVALID_WORK_GROUP_SIZE,
                  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 128, 64));
}

TEST_F(Drivers, ALaunchOfNothingDoesNothing) {
  const cl::Buffer out = Upload({1});
  const cl::Kernel kernel = KernelOver(out, "kernel void k(global uint* a) { *a = 2; }");
  cl::Event event;
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, {4, 0}, cl::NullRange, nullptr, &event);
  event.wait();
  if (!IsRocm()) {
    EXPECT_EQ(clEnqueueNDRangeKernel(queue(), kernel(), 1, nullptr, nullptr, nullptr, 0, nullptr,
                                     nullptr),
              CL_SUCCESS);
  }
  EXPECT_EQ(Download(out), Words{1});
}

TEST_F(Drivers, ARefusedLaunchFailsInItsCallEvenBehindALongWrite) {
  if (SimulatedHabits(*this).empty()) GTEST_SKIP();
  const Words words(16 << 20, 1);
  const cl::Buffer buffer(context, 0, words.size() * 4);
  const cl::Kernel kernel = KernelOver(buffer, "kernel void k(global uint* a) { *a = 2; }");
  SetFaults(*this, "clEnqueueNDRangeKernel size=512 refuse=-54");
  queue.enqueueWriteBuffer(buffer, CL_FALSE, 0, words.size() * 4, words.data());
  EXPECT_NE(ErrorOf([&] { queue.enqueueNDRangeKernel(kernel, cl::NullRange, 512, 512); }),
            CL_SUCCESS);
  SetFaults(*this, "");
  EXPECT_TRUE(Download(buffer) == words);
}

TEST_F(Drivers, TheDriverDecidesOnBoxesThatMeetOnlyPastTheirRows) {
  if (SimulatedHabits(*this).empty()) GTEST_SKIP();
  const cl::Buffer buffer = Upload(Words(64));
  using Triple = std::array<size_t, 3>;
  SetFaults(*this, "clEnqueueCopyBufferRect refuse=-6");
  EXPECT_CL_ERROR(CL_OUT_OF_HOST_MEMORY,
                  queue.enqueueCopyBufferRect(buffer, buffer, Triple{}, Triple{8, 0, 0},
                                              Triple{8, 4, 1}, 0, 0, 0, 0));
  SetFaults(*this, "");
}

TEST_F(Drivers, TheDriverDecidesOnAQueueThatItDoesNotReport) {
  constexpr cl_bitfield kOutOfOrder = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
  if (device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>() & kOutOfOrder) GTEST_SKIP();
  if (!IsRocm()) {
    EXPECT_CL_ERROR(CL_INVALID_QUEUE_PROPERTIES, cl::CommandQueue(context, device, kOutOfOrder));
    return;
  }
  // ROCm keeps it in order, and programs have come to rely on that.
  Gpu own = *this;
  own.queue = cl::CommandQueue(context, device, kOutOfOrder | CL_QUEUE_PROFILING_ENABLE);
  EXPECT_EQ(own.queue.getInfo<CL_QUEUE_PROPERTIES>(), cl_bitfield{CL_QUEUE_PROFILING_ENABLE});
  const cl::Buffer buffer = Upload(Words(64));
  for (int i = 0; i < 20; ++i) own.Launch("add", buffer, 1);
  EXPECT_EQ(own.Download(buffer), Words(64, 20));
}

TEST_F(Drivers, AQueuesPropertiesCanBeChanged) {
  Gpu own = *this;
  own.queue = cl::CommandQueue(context, device);
  const cl::Buffer buffer = Upload(Words(64));
  const cl_bitfield all = device.getInfo<CL_DEVICE_QUEUE_PROPERTIES>() & 3;
  cl_bitfield old = 1;
  own.Launch("add", buffer, 1);
  ASSERT_EQ(clSetCommandQueueProperty(own.queue(), all, CL_TRUE, &old), CL_SUCCESS);
  EXPECT_EQ(old, 0U);
  const cl::Event timed = own.Launch("add", buffer, 1);
  ASSERT_EQ(clSetCommandQueueProperty(own.queue(), all, CL_FALSE, &old), CL_SUCCESS);
  EXPECT_EQ(old, all);
  const cl::Event untimed = own.Launch("add", buffer, 1);
  EXPECT_EQ(own.Download(buffer), Words(64, 3));
  EXPECT_GT(timed.getProfilingInfo<CL_PROFILING_COMMAND_END>(), 0U);
  EXPECT_CL_ERROR(CL_PROFILING_INFO_NOT_AVAILABLE,
                  untimed.getProfilingInfo<CL_PROFILING_COMMAND_END>());
}

TEST_F(Drivers, AmdsFlagsAreTakenWhereTheDriverTakesThem) {
  if (!IsRocm() && SimulatedHabits(*this).empty()) GTEST_SKIP();
  const cl_context_properties offline[] = {CL_CONTEXT_OFFLINE_DEVICES_AMD, 1, 0};
  EXPECT_CL_ERROR(IsRocm() ? CL_SUCCESS : CL_INVALID_PROPERTY, cl::Context(device, offline));
  EXPECT_CL_ERROR(IsRocm() ? CL_SUCCESS : CL_INVALID_VALUE, Upload({1}, kUsePersistentMemory));
  if (!IsRocm()) return;
  const cl::Buffer buffer = Upload(Iota(64), kUsePersistentMemory);
  Launch("add", buffer, 1);
  EXPECT_EQ(Download(buffer), Iota(64, 1));
  EXPECT_TRUE(buffer.getInfo<CL_MEM_FLAGS>() & kUsePersistentMemory);
}

TEST_F(Drivers, RocmsFreeMemoryIsLiveAndItsOtherQueriesAreAnswered) {
  if (!IsRocm()) GTEST_SKIP();
  using Figures = std::array<size_t, 2>;
  const auto before = DeviceValue<Figures>(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD);
  EXPECT_GT(before[1], 0U);
  EXPECT_EQ(DeviceValue<size_t>(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD), before[0]);
  const cl::Buffer buffer(context, 0, 32 << 20);
  queue.enqueueFillBuffer(buffer, 0U, 0, 4);
  queue.finish();
  EXPECT_LE(DeviceValue<Figures>(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD)[0], before[0] - (32 << 10));
  cl_uint count = 0;
  for (const cl_uint name : {0x404D, 0x404E})
    EXPECT_EQ(clGetDeviceInfo(device(), name, sizeof count, &count, nullptr), CL_SUCCESS);
}

TEST_F(Drivers, AProgramCanBeMadeFromAssembly) {
  if (!HasExtension("cl_amd_assembly_program")) GTEST_SKIP();
  const auto create = reinterpret_cast<decltype(&clCreateProgramWithSource)>(
      clGetExtensionFunctionAddressForPlatform(device.getInfo<CL_DEVICE_PLATFORM>(),
                                               "clCreateProgramWithAssemblyAMD"));
  // The simulated GPU's assembly language is OpenCL C.
  const char* text = kKernels;
  Gpu own = *this;
  own.program = cl::Program(create(context(), 1, &text, nullptr, nullptr));
  ASSERT_NE(own.program(), nullptr);
  if (SimulatedHabits(*this).empty()) return;
  own.program.build();
  const cl::Buffer buffer = Upload({1});
  own.Launch("add", buffer, 1);
  EXPECT_EQ(Download(buffer), Words{2});
}

TEST_F(Drivers, LongNamesAndEmptyKernelsBuildAndLink) {
  const std::string name(600, 'k');
  const std::string source = "kernel void nothing() {}\nkernel void " + name +
                             "(int a) {}\n"
                             "kernel void k(global uint* out, local uint* scratch, uint value) {"
                             " *scratch = value; *out = *scratch; }";
  const cl::Program object(context, source);
  object.compile();
  for (const cl::Program& built : {Build(source), cl::linkProgram({object})}) {
    const cl::Buffer out = Upload({0});
    EXPECT_EQ(cl::Kernel(built, name.c_str()).getInfo<CL_KERNEL_FUNCTION_NAME>(), name);
    cl::Kernel kernel(built, "k");
    kernel.setArg(0, out);
    kernel.setArg(1, cl::Local(4));
    kernel.setArg(2, 7U);
    EXPECT_CL_ERROR(CL_INVALID_ARG_SIZE, kernel.setArg(2, cl_ulong{7}));
    queue.enqueueTask(kernel);
    EXPECT_EQ(Download(out), Words{7});
  }
}

TEST_F(Drivers, AValuesSizeIsAskedOnceAndOnlyIfItsTypeDoesNotTell) {
  if (SimulatedHabits(*this).empty()) GTEST_SKIP();
  SetFaults(*this, "clSetKernelArg refuse=-5");
  const cl::Program built = Build(
      "typedef struct { uint a, b; } Two; typedef uint uint32;"
      "kernel void k(uint3 known, Two two, uint32 word) {}");
  cl::Kernel kernel(built, "k");
  kernel.setArg(0, cl_uint3{});
  EXPECT_CL_ERROR(CL_OUT_OF_RESOURCES, kernel.setArg(1, cl_ulong{1}));
  EXPECT_CL_ERROR(CL_OUT_OF_RESOURCES, kernel.setArg(2, 1U));
  SetFaults(*this, "clSetKernelArg skip=1 refuse=-5");
  kernel.setArg(1, cl_ulong{1});
  cl::Kernel(built, "k").setArg(1, cl_ulong{2});
  SetFaults(*this, "");
}

TEST_F(Drivers, AskingAboutAnArgumentLeavesTheOneThatWasSet) {
  const cl::Buffer out = Upload({0});
  cl::Kernel kernel = KernelOver(
      out,
      "typedef struct { uint a; } One; kernel void k(global uint* a, One one) { *a += one.a; }");
  kernel.setArg(1, 1U);
  queue.enqueueTask(kernel);
  cl::UserEvent gate(context);
  const std::vector<cl::Event> waits = {gate};
  queue.enqueueTask(kernel, &waits);
  // Some drivers take it, and some refuse it and forget the last.
  ErrorOf([&] { kernel.setArg(1, cl_ulong{100}); });
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(Download(out), Words{2});
}

TEST_F(Drivers, ABufferTakesMemoryOnlyOfTheDeviceThatUsesIt) {
  std::vector<cl::Device> all;
  cl::Platform(device.getInfo<CL_DEVICE_PLATFORM>()).getDevices(CL_DEVICE_TYPE_ALL, &all);
  if (SimulatedHabits(*this).empty() || all.size() < 2) GTEST_SKIP();
  Gpu both = *this;
  both.context = cl::Context(all);
  both.queue = cl::CommandQueue(both.context, all[1]);
  both.program = both.Build(kKernels);
  const DriverCounts before = SetFaults(*this, "");
  constexpr size_t kWords = 4 << 20;
  const cl::Buffer empty(both.context, 0, kWords * 4);
  const cl::Buffer given = both.Upload(Iota(kWords));
  for (const cl::Buffer& buffer : {empty, given}) both.Launch("add", buffer, 1);
  EXPECT_TRUE(both.Download(empty) == Words(kWords, 1));
  EXPECT_TRUE(both.Download(given) == Iota(kWords, 1));
  const DriverCounts after = SetFaults(*this, "");
  EXPECT_LE(after.bytes, before.bytes);
  EXPECT_GE(after.second_bytes, int64_t{kWords} * 8);
}

TEST_F(Drivers, WhereNothingIsPinnedNothingIsHeldTwice) {
  if (SimulatedHabits(*this) != "mesa") GTEST_SKIP();
  Words words = Iota(8 << 20);
  Download(Upload(words));
  const DriverCounts before = SetFaults(*this, "");
  const cl::Buffer wrapped(context, CL_MEM_USE_HOST_PTR, words.size() * 4, words.data());
  const cl::Buffer allocated(context, CL_MEM_ALLOC_HOST_PTR, words.size() * 4);
  Launch("add", wrapped, 1);
  EXPECT_TRUE(Download(wrapped) == Iota(words.size(), 1));
  EXPECT_LE(SetFaults(*this, "").allocations, before.allocations + 2);
}

}  // namespace
}  // namespace clutch::test

// Platforms, devices, images and shared virtual memory.
#include <sys/mman.h>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

using Triple = std::array<size_t, 3>;
using testing::HasSubstr;
using testing::Not;

class Devices : public OpenCl {
 protected:
  void ExpectShared(const std::vector<cl::Device>& parts) const {
    Gpu both = *this;
    both.context = cl::Context(parts);
    both.queue = cl::CommandQueue(both.context, parts[0]);
    both.program = both.Build(kKernels);
    const cl::CommandQueue second(both.context, parts[1]);
    const cl::Buffer buffer = both.Upload(Words(64));
    both.Launch("add", buffer, 2, &second, {both.Launch("add", buffer, 1)}).wait();
    EXPECT_EQ(both.Download(buffer), Words(64, 3));
  }
};

TEST_F(Devices, ReportClutchsHandlesAndOnlyServedExtensions) {
  const cl::Platform platform(device.getInfo<CL_DEVICE_PLATFORM>());
  EXPECT_THAT(platform.getInfo<CL_PLATFORM_NAME>(), Not(HasSubstr("Clutch")));
  EXPECT_THAT(platform.getInfo<CL_PLATFORM_EXTENSIONS>(),
              testing::AllOf(HasSubstr("cl_khr_icd"), HasSubstr("cl_clutch_server")));
  EXPECT_EQ(ServerOf(platform), getenv("CLUTCH_SERVERS"));
  EXPECT_EQ(context.getInfo<CL_CONTEXT_DEVICES>().at(0)(), device());
  const std::string extensions = " " + device.getInfo<CL_DEVICE_EXTENSIONS>() + " ";
  EXPECT_THAT(extensions,
              testing::AllOf(HasSubstr("cl_khr_byte_addressable_store"),
                             Not(HasSubstr("command_buffer")), Not(HasSubstr("gl_sharing"))));
  std::array<cl_name_version, 64> versioned = {};
  clGetDeviceInfo(device(), CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof versioned, versioned.data(),
                  nullptr);
  for (const cl_name_version& extension : versioned)
    EXPECT_THAT(extensions, HasSubstr(std::string(" ") + extension.name));
}

TEST_F(Devices, UnsupportedCallsReturnAnError) {
  cl_ulong time = 0;
  EXPECT_EQ(clGetHostTimer(device(), &time), CL_INVALID_OPERATION);
  EXPECT_EQ(clSetDefaultDeviceCommandQueue(context(), device(), queue()), CL_INVALID_OPERATION);
}

TEST_F(Devices, SubDevicesShareAContextAndItsBuffers) {
  if (device.getInfo<CL_DEVICE_PARTITION_MAX_SUB_DEVICES>() < 2 || !IsCpu()) GTEST_SKIP();
  const cl_device_partition_property by_counts[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1,
                                                    CL_DEVICE_PARTITION_BY_COUNTS_LIST_END, 0};
  std::vector<cl::Device> parts;
  device.createSubDevices(by_counts, &parts);
  ASSERT_EQ(parts.size(), 2U);
  EXPECT_EQ(parts[1].getInfo<CL_DEVICE_PARENT_DEVICE>()(), device());
  ExpectShared(parts);
}

TEST_F(Devices, SeveralShareAContextAndItsBuffers) {
  std::vector<cl::Device> all;
  cl::Platform(device.getInfo<CL_DEVICE_PLATFORM>()).getDevices(CL_DEVICE_TYPE_ALL, &all);
  if (all.size() < 2) GTEST_SKIP();
  ExpectShared(all);
}

TEST_F(Devices, AContextsCallbackRunsAfterItsLastObject) {
  static std::atomic<bool> destroyed;
  destroyed = false;
  cl::Buffer buffer;
  {
    const cl::Context brief(device);
    clSetContextDestructorCallback(brief(), [](cl_context, void*) { destroyed = true; }, nullptr);
    buffer = cl::Buffer(brief, 0, 4);
  }
  EXPECT_FALSE(destroyed);
  buffer = cl::Buffer();
  EXPECT_TRUE(destroyed);
}

TEST_F(Devices, PipesAndIlAreServedWhereTheDriverHasThem) {
  cl_int error = 0;
  const cl::Memory pipe(clCreatePipe(context(), 0, 4, 16, nullptr, &error), false);
  EXPECT_EQ(error, DeviceValue<cl_uint>(CL_DEVICE_PIPE_MAX_PACKET_SIZE) != 0
                       ? CL_SUCCESS
                       : CL_INVALID_OPERATION);
  clCreateProgramWithIL(context(), nullptr, 0, &error);
  const bool takes_il = DeviceValue<std::array<char, 256>>(CL_DEVICE_IL_VERSION)[0] != 0;
  EXPECT_EQ(error, takes_il ? CL_INVALID_VALUE : CL_INVALID_OPERATION);
}

class Images : public OpenCl {
 protected:
  void SetUp() override {
    if (!device.getInfo<CL_DEVICE_IMAGE_SUPPORT>()) GTEST_SKIP();
  }

  const cl::ImageFormat format = {CL_RGBA, CL_UNSIGNED_INT8};
};

TEST_F(Images, EveryTypeKeepsItsPixelsThroughWriteCopyAndMap) {
  const cl::Buffer backing(context, 0, 1200);
  const std::pair<cl::Memory, Triple> images[] = {
      {cl::Image1D(context, 0, format, 300), {300, 1, 1}},
      {cl::Image1DBuffer(context, 0, format, 300, backing), {300, 1, 1}},
      {cl::Image1DArray(context, 0, format, 5, 300, 0), {300, 5, 1}},
      {cl::Image2D(context, 0, format, 700, 500), {700, 500, 1}},
      {cl::Image2DArray(context, 0, format, 3, 30, 20, 0, 0), {30, 20, 3}},
      {cl::Image3D(context, 0, format, 300, 300, 3), {300, 300, 3}}};
  for (const auto& [memory, extent] : images) {
    // The bindings' base class of images cannot be made, and the calls are the same for all.
    const cl::Image2D image(memory(), true);
    const Words pixels = Iota(extent[0] * extent[1] * extent[2]);
    queue.enqueueWriteImage(image, CL_FALSE, {}, extent, 0, 0, pixels.data());
    const cl::Buffer linear(context, 0, pixels.size() * 4);
    queue.enqueueCopyImageToBuffer(image, linear, {}, extent, 0);
    Launch("add", linear, 1);
    queue.enqueueCopyBufferToImage(linear, image, 0, {}, extent);
    size_t row = 0;
    size_t slice = 0;
    const Triple last = {extent[0] - 1, extent[1] - 1, extent[2] - 1};
    auto* mapped = static_cast<cl_uint*>(queue.enqueueMapImage(
        image, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, last, {1, 1, 1}, &row, &slice));
    EXPECT_EQ(std::exchange(*mapped, 7), pixels.size());
    queue.enqueueUnmapMemObject(image, mapped);
    Words expected = Iota(pixels.size(), 1);
    expected.back() = 7;
    Words seen(pixels.size());
    queue.enqueueReadImage(image, CL_TRUE, {}, extent, 0, 0, seen.data());
    EXPECT_TRUE(seen == expected) << image.getInfo<CL_MEM_TYPE>();
  }
}

TEST_F(Images, AMapOfAPitchedHostImageLandsInTheApplicationsRows) {
  Words host = Iota(12);
  const cl::Image2D image(context, CL_MEM_USE_HOST_PTR, format, 2, 3, 16, host.data());
  queue.enqueueFillImage(image, cl_uint4{{99, 0, 0, 0}}, {1, 1, 0}, {1, 2, 1});
  size_t row = 0;
  void* mapped =
      queue.enqueueMapImage(image, CL_TRUE, CL_MAP_READ, {0, 1, 0}, {2, 2, 1}, &row, nullptr);
  EXPECT_EQ(mapped, &host[4]);
  EXPECT_EQ(row, 16U);
  EXPECT_EQ(host, (Words{0, 1, 2, 3, 4, 99, 6, 7, 8, 99, 10, 11}));
  queue.enqueueUnmapMemObject(image, mapped);
  queue.finish();
}

TEST_F(Images, KernelsSampleAndPartsAreCopied) {
  Words pixels = {1, 2, 3, 4};
  const cl::Image2D source(context, CL_MEM_COPY_HOST_PTR, format, 2, 2, 0, pixels.data());
  const cl::Image2D target(context, CL_MEM_COPY_HOST_PTR, format, 2, 2, 0, pixels.data());
  queue.enqueueCopyImage(source, target, {0, 0, 0}, {1, 0, 0}, {1, 2, 1});
  const cl::Program picking = Build(
      "kernel void pick(read_only image2d_t in, sampler_t how, global uint* out) {"
      " *out = read_imageui(in, how, (int2)(9, 9)).x; }");
  for (const cl::Program& built : {picking, FromBinary(picking)}) {
    cl::Kernel kernel(built, "pick");
    const cl::Buffer out = Upload({0});
    const cl::Sampler sampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST);
    EXPECT_CL_ERROR(CL_INVALID_MEM_OBJECT, kernel.setArg(0, out));
    EXPECT_CL_ERROR(CL_INVALID_SAMPLER, kernel.setArg(1, out));
    kernel.setArg(0, target);
    kernel.setArg(1, sampler);
    kernel.setArg(2, out);
    queue.enqueueTask(kernel);
    EXPECT_EQ(Download(out), Words{3});
  }
}

class Svm : public OpenCl {
 protected:
  void SetUp() override {
    if (levels == 0) GTEST_SKIP();
  }

  const cl_bitfield levels = DeviceValue<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES);
};

TEST_F(Svm, KernelsFollowTheApplicationsPointers) {
  auto** outer = static_cast<cl_uint**>(clSVMAlloc(context(), CL_MEM_READ_WRITE, sizeof(void*), 0));
  auto* inner = static_cast<cl_uint*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, 1 << 20, 0));
  ASSERT_TRUE(outer != nullptr && inner != nullptr);
  const cl_uint five = 5;
  ASSERT_EQ(clEnqueueSVMMemFill(queue(), inner, &five, 4, 1 << 20, 0, nullptr, nullptr),
            CL_SUCCESS);
  ASSERT_EQ(
      clEnqueueSVMMap(queue(), CL_TRUE, CL_MAP_WRITE, outer, sizeof(void*), 0, nullptr, nullptr),
      CL_SUCCESS);
  *outer = inner + 1000;
  ASSERT_EQ(clEnqueueSVMUnmap(queue(), outer, 0, nullptr, nullptr), CL_SUCCESS);
  const cl::Kernel kernel(
      Build("kernel void follow(global ulong* at) { *(global uint*)*at += 2; }"), "follow");
  ASSERT_EQ(clSetKernelArgSVMPointer(kernel(), 0, outer), CL_SUCCESS);
  ASSERT_EQ(clSetKernelExecInfo(kernel(), CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof(void*), &inner),
            CL_SUCCESS);
  queue.enqueueTask(kernel);
  Words seen(2);
  ASSERT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, seen.data(), inner + 999, 8, 0, nullptr, nullptr),
            CL_SUCCESS);
  EXPECT_EQ(seen, (Words{5, 7}));
  EXPECT_EQ(Download(cl::Buffer(context, CL_MEM_USE_HOST_PTR, size_t{4096}, inner))[1000], 7U);
  void* both[] = {outer, inner};
  EXPECT_EQ(clEnqueueSVMFree(queue(), 2, both, nullptr, nullptr, 0, nullptr, nullptr), CL_SUCCESS);
}

TEST_F(Svm, KernelsCanBeLimitedToReadingOrWriting) {
  void* in = clSVMAlloc(context(), CL_MEM_READ_ONLY, 4, 0);
  void* out = clSVMAlloc(context(), CL_MEM_WRITE_ONLY, 4, 0);
  ASSERT_TRUE(in != nullptr && out != nullptr);
  cl_uint word = 5;
  ASSERT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, in, &word, 4, 0, nullptr, nullptr), CL_SUCCESS);
  const cl::Kernel kernel(Build("kernel void k(global uint* a, global uint* b) { *b = *a + 1; }"),
                          "k");
  clSetKernelArgSVMPointer(kernel(), 0, in);
  clSetKernelArgSVMPointer(kernel(), 1, out);
  EXPECT_EQ(clSetKernelExecInfo(kernel(), CL_KERNEL_EXEC_INFO_SVM_PTRS, 0, nullptr), CL_SUCCESS);
  queue.enqueueTask(kernel);
  ASSERT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, &word, out, 4, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(word, 6U);
  for (void* pointer : {in, out}) clSVMFree(context(), pointer);
}

TEST_F(Svm, AllocationAvoidsAddressesThatTheApplicationHasReserved) {
  if (!IsCpu()) GTEST_SKIP();
  void* first = clSVMAlloc(context(), CL_MEM_READ_WRITE, 64, 0);
  ASSERT_NE(first, nullptr);
  clSVMFree(context(), first);
  // A part that cannot be reserved is in use here already, which serves as well.
  constexpr ptrdiff_t kPart = 1 << 20;
  std::vector<void*> reserved;
  for (ptrdiff_t part = -64; part < 64; ++part) {
    void* pages = mmap(static_cast<char*>(first) + part * kPart, kPart, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    ASSERT_TRUE(pages != MAP_FAILED || errno == EEXIST);
    if (pages != MAP_FAILED) reserved.push_back(pages);
  }
  void* second = clSVMAlloc(context(), CL_MEM_READ_WRITE, 64, 0);
  EXPECT_NE(second, nullptr);
  clSVMFree(context(), second);
  for (void* pages : reserved) munmap(pages, kPart);
}

TEST_F(Svm, AllocationWorksBesideWhatASanitizerReserves) {
  constexpr uintptr_t kTib = uintptr_t{1} << 40;
  constexpr uintptr_t kPart = kTib / 256;
  std::vector<void*> reserved;
  // Its shadow, and wherever its heap may lie below the stack.
  for (const auto& [from, to] :
       {std::pair(kPart, 32 * kTib), {112 * kTib, 128 * kTib - 16 * kPart}}) {
    for (uintptr_t at = from; at < to; at += kPart) {
      void* pages = mmap(std::bit_cast<void*>(at), kPart, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
      if (pages != MAP_FAILED) reserved.push_back(pages);
    }
  }
  void* allocation = clSVMAlloc(context(), CL_MEM_READ_WRITE, 64, 0);
  EXPECT_NE(allocation, nullptr);
  clSVMFree(context(), allocation);
  for (void* pages : reserved) munmap(pages, kPart);
}

TEST_F(Svm, ThereCanBeMoreAllocationsThanAreas) {
  if (!(levels & CL_DEVICE_SVM_FINE_GRAIN_BUFFER)) GTEST_SKIP();
  std::vector<cl_uint*> all;
  for (cl_uint i = 0; i < 70'000; ++i) {
    all.push_back(
        static_cast<cl_uint*>(clSVMAlloc(context(), CL_MEM_SVM_FINE_GRAIN_BUFFER, 256, 0)));
    ASSERT_NE(all.back(), nullptr) << i;
    std::fill_n(all.back(), 64, i);
  }
  cl::Kernel kernel(program, "add");
  clSetKernelArgSVMPointer(kernel(), 0, all[5000]);
  kernel.setArg(1, 1U);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 64, 64);
  EXPECT_EQ(
      Download(cl::Buffer(context, cl_mem_flags{CL_MEM_USE_HOST_PTR}, size_t{8}, all[5000] + 32)),
      (Words{5001, 5001}));
  ASSERT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, all[5000], all[4999], 8, 0, nullptr, nullptr),
            CL_SUCCESS);
  EXPECT_EQ((Words{all[4999][63], all[5000][1], all[5000][2], all[5001][0]}),
            (Words{4999, 4999, 5001, 5001}));
  for (cl_uint* words : all) clSVMFree(context(), words);
}

TEST_F(Svm, ABlockingCopyHasLandedWhenItReturns) {
  if (!(levels & CL_DEVICE_SVM_FINE_GRAIN_BUFFER)) GTEST_SKIP();
  auto* shared = static_cast<cl_uint*>(clSVMAlloc(context(), CL_MEM_SVM_FINE_GRAIN_BUFFER, 64, 0));
  const cl::Image2D image(context, 0, {CL_RGBA, CL_UNSIGNED_INT8}, 64, 64);
  for (cl_uint round = 1; round <= 100; ++round) {
    queue.enqueueWriteImage(image, CL_TRUE, {}, {64, 64, 1}, 0, 0, Words(4096).data());
    ASSERT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, shared, &round, 4, 0, nullptr, nullptr), 0);
    ASSERT_EQ(*shared, round);
  }
  clSVMFree(context(), shared);
}

TEST_F(Svm, FineGrainIsAdvertisedExactlyWhereItWorks) {
  auto* words = static_cast<cl_uint*>(
      clSVMAlloc(context(), CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 256, 0));
  ASSERT_EQ((levels & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0, UsesRings() && IsCpu());
  ASSERT_EQ(words != nullptr, UsesRings() && IsCpu());
  if (words == nullptr) return;
  words[3] = 10;
  cl::Kernel kernel(program, "add");
  clSetKernelArgSVMPointer(kernel(), 0, words);
  kernel.setArg(1, 1U);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 64, 64);
  queue.finish();
  EXPECT_EQ(words[3], 11U);
  clSVMFree(context(), words);
}

}  // namespace
}  // namespace clutch::test

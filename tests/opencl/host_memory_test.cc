#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <span>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kWords = 1 << 18;
constexpr size_t kBytes = kWords * 4;

// The line of /proc/self/maps that holds the address.
std::string AreaOf(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (reinterpret_cast<uintptr_t>(address) <
        std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
      return line;
  }
  return "";
}

bool IsShared(const void* address) { return AreaOf(address).contains("memfd:clutch"); }

template <typename Body>
bool HoldsInChild(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

// Lowers one of this process's limits while it lives.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource_, &before_);
    const rlimit lowered = {value, before_.rlim_max};
    EXPECT_EQ(setrlimit(resource_, &lowered), 0);
  }
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  const int resource_;
  rlimit before_ = {};
};

class HostMemory : public OpenCl {
 protected:
  ~HostMemory() override { munmap(pages, kBytes + 2 * kPage); }

  cl::Buffer Use(void* at) const {
    std::iota(static_cast<cl_uint*>(at), static_cast<cl_uint*>(at) + kWords, 0);
    return {context, CL_MEM_USE_HOST_PTR, kBytes, at};
  }

  // Adds one to each word in a kernel and one in a map, and returns the mapped address.
  void* AddTwo(const cl::Buffer& buffer) const {
    Launch("add", buffer, 1);
    auto* mapped = static_cast<cl_uint*>(
        queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, kBytes));
    for (cl_uint& word : std::span(mapped, kWords)) ++word;
    queue.enqueueUnmapMemObject(buffer, mapped);
    queue.finish();
    return mapped;
  }

  // Uses it so much that its adoption pays, whatever became of earlier buffers.
  void UseForLong(const cl::Buffer& buffer) const {
    for (int use = 0; use < 12; ++use) {
      queue.enqueueUnmapMemObject(buffer, queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ, 0,
                                                                 buffer.getInfo<CL_MEM_SIZE>()));
      cl::Kernel add(program, "add");
      add.setArg(0, buffer);
      add.setArg(1, 0U);
      queue.enqueueNDRangeKernel(add, cl::NullRange, 64, 64);
    }
    queue.finish();
  }

  char* const pages = static_cast<char*>(mmap(nullptr, kBytes + 2 * kPage, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

TEST_F(HostMemory, UseHostPtrWorksAtAnyAlignmentAndSparesItsNeighbours) {
  for (const size_t offset : {0, 16, 128, 4080}) {
    std::fill_n(pages, kBytes + 2 * kPage, 'n');
    char* start = pages + offset;
    const cl::Buffer buffer = Use(start);
    UseForLong(buffer);
    EXPECT_EQ(AddTwo(buffer), start);
    EXPECT_EQ(Download(buffer), Iota(kWords, 2));
    EXPECT_EQ(IsShared(start + kPage), AdoptsPages());
    EXPECT_EQ(IsShared(start), AdoptsPages() && offset == 0);
    EXPECT_FALSE(IsShared(start + kBytes));
    EXPECT_EQ(std::string(pages, start), std::string(offset, 'n'));
    EXPECT_EQ(std::string(start + kBytes, kPage), std::string(kPage, 'n'));
  }
}

TEST_F(HostMemory, FramesThatAreWrappedOnceAreCopiedAndALastingOneIsAdopted) {
  AddTwo(Use(pages + 16));
  const std::span words(reinterpret_cast<cl_uint*>(pages + 16), kWords);
  for (int frame = 0; frame < 3; ++frame) {
    const cl::Buffer buffer = Use(words.data());
    AddTwo(buffer);
    EXPECT_FALSE(IsShared(pages + kPage));
    EXPECT_TRUE(std::ranges::equal(words, Iota(kWords, 2)));
  }
  const cl::Buffer lasting = Use(words.data());
  for (int use = 0; use < 12; ++use) AddTwo(lasting);
  EXPECT_EQ(IsShared(pages + kPage), AdoptsPages());
  EXPECT_TRUE(std::ranges::equal(words, Iota(kWords, 24)));
  EXPECT_EQ(Download(lasting), Iota(kWords, 24));
}

TEST_F(HostMemory, WithNoMapALastingBufferIsAdoptedOnlyWhileNoThreadCanBeWriting) {
  if (!UsesHostPointersInPlace()) GTEST_SKIP() << "needs a device that works in place";
  AddTwo(Use(pages));
  std::fill_n(pages, kBytes, 0);
  const cl::Buffer buffer(context, CL_MEM_USE_HOST_PTR, kBytes, pages);
  cl::Kernel even(Build("kernel void even(global char* a) { ++a[2 * get_global_id(0)]; }"), "even");
  even.setArg(0, buffer);
  const auto launch = [&] {
    for (int use = 0; use < 12; ++use) {
      queue.enqueueNDRangeKernel(even, cl::NullRange, kBytes / 2, 64);
      queue.finish();
    }
  };
  char sweeps = 0;
  {
    const std::jthread odd([&](const std::stop_token& stop) {
      for (volatile char* bytes = pages; !stop.stop_requested(); ++sweeps) {
        for (size_t at = 1; at < kBytes; at += 2) bytes[at] = static_cast<char>(bytes[at] + 1);
      }
    });
    launch();
    EXPECT_FALSE(IsShared(pages + kPage));
  }
  launch();
  launch();
  // A sanitizer may have a thread of its own.
  EXPECT_TRUE(IsShared(pages + kPage) || !kMemoryIsMeasurable);
  size_t wrong = 0;
  for (size_t at = 0; at < kBytes; ++at) wrong += pages[at] != (at % 2 == 0 ? 36 : sweeps);
  EXPECT_EQ(wrong, 0U);
}

TEST_F(HostMemory, KernelsWorkOnTheApplicationsOwnPages) {
  if (!UsesRings() || !IsCpu()) GTEST_SKIP() << "needs shared memory with the device";
  const cl::Buffer used = Use(pages + 16);
  Launch("add", used, 7).wait();
  EXPECT_EQ(reinterpret_cast<cl_uint*>(pages + 16)[5000], 5007U);

  const cl::Buffer allocated = Upload(Iota(kWords), CL_MEM_ALLOC_HOST_PTR);
  auto* mapped =
      static_cast<cl_uint*>(queue.enqueueMapBuffer(allocated, CL_TRUE, CL_MAP_READ, 0, kBytes));
  queue.enqueueUnmapMemObject(allocated, mapped);
  Launch("add", allocated, 7).wait();
  EXPECT_EQ(mapped[5000], 5007U);
}

TEST_F(HostMemory, HostAndKernelsSeeEachOtherWithNoMapAtAnySizeAndAlignment) {
  if (!UsesHostPointersInPlace()) GTEST_SKIP() << "needs a device that works in place";
  for (const size_t count : {size_t{1}, size_t{100}, size_t{2048}, kWords}) {
    for (const size_t offset : {0, 4, 16, 4092}) {
      const std::span words(reinterpret_cast<cl_uint*>(pages + offset), count);
      const cl::Buffer buffer(context, CL_MEM_USE_HOST_PTR, count * 4, words.data());
      for (cl_uint round = 0; round < 3; ++round) {
        std::iota(words.begin(), words.end(), round * 10);
        Launch("add", buffer, 1);
        Launch("add", buffer, 2).wait();
        ASSERT_TRUE(std::ranges::equal(words, Iota(count, round * 10 + 3))) << count << offset;
      }
    }
  }
}

TEST_F(HostMemory, AKernelAndTheHostMayChangeNeighbouringBytesAtOnce) {
  if (!UsesHostPointersInPlace()) GTEST_SKIP() << "needs a device that works in place";
  cl_uint stack[2] = {};
  const cl::Buffer buffer(context, CL_MEM_USE_HOST_PTR, sizeof stack, stack);
  cl::Kernel churn(program, "churn");
  churn.setArg(0, buffer);
  churn.setArg(1, 1'000'000U);
  queue.enqueueTask(churn);
  stack[1] = 7;
  queue.finish();
  EXPECT_NE(stack[0], 0U);
  EXPECT_EQ(Download(buffer), (Words{stack[0], 7}));
}

TEST_F(HostMemory, BuffersOverTheSameMemorySeeEachOther) {
  if (!UsesHostPointersInPlace()) GTEST_SKIP() << "needs a device that works in place";
  const cl::Buffer first = Use(pages + 16);
  const cl::Buffer second(context, CL_MEM_USE_HOST_PTR, kBytes, pages + 16);
  for (const cl::Buffer& buffer : {first, second, first, second}) Launch("add", buffer, 1);
  EXPECT_EQ(Download(first), Iota(kWords, 4));
}

TEST_F(HostMemory, ACpuDevicesImageNeedsNoMapEither) {
  if (!UsesRings() || !IsCpu()) GTEST_SKIP() << "needs shared memory with the device";
  for (const size_t side : {4, 400}) {
    const std::span pixels(reinterpret_cast<cl_uint*>(pages + 16), side * (side + 4));
    const cl::Image2D image(context, CL_MEM_USE_HOST_PTR, {CL_RGBA, CL_UNSIGNED_INT8}, side, side,
                            (side + 4) * 4, pixels.data());
    std::iota(pixels.begin(), pixels.end(), 0);
    queue.enqueueCopyImage(image, image, {1, 1, 0}, {0, 0, 0}, {1, 1, 1});
    queue.finish();
    EXPECT_EQ(pixels[0], side + 5);
  }
}

TEST_F(HostMemory, AMapOfACpuDevicesImageShowsItsOwnPixels) {
  if (!UsesRings() || !IsCpu()) GTEST_SKIP() << "needs shared memory with the device";
  for (const size_t side : {5, 5, 401}) {
    Words pixels = Iota(side * side);
    const cl::Image2D image(context, CL_MEM_COPY_HOST_PTR, {CL_RGBA, CL_UNSIGNED_INT8}, side, side,
                            0, pixels.data());
    size_t pitch = 0;
    const auto* mapped = static_cast<cl_uint*>(
        queue.enqueueMapImage(image, CL_TRUE, CL_MAP_READ, {}, {side, side, 1}, &pitch, nullptr));
    queue.enqueueCopyImage(image, image, {1, 1, 0}, {0, 0, 0}, {1, 1, 1});
    queue.enqueueWriteImage(image, CL_TRUE, {2, 3, 0}, {1, 2, 1}, 0, 0, &pixels[7]);
    EXPECT_EQ(mapped[0], side + 1);
    EXPECT_EQ(mapped[4 * pitch / 4 + 2], 8U);
  }
}

TEST_F(HostMemory, PagesAreNeverLeftSharedForLackOfAddressesOrDescriptors) {
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "a sanitizer needs addresses of its own";
  const size_t bytes = 64 << 20;
  for (const int resource : {RLIMIT_AS, RLIMIT_NOFILE}) {
    std::vector<char> host(bytes, 1);
    volatile char& middle = host[bytes / 2];
    // The first such buffer of a context is adopted at once.
    const cl::Context own(device);
    cl::Buffer buffer(own, CL_MEM_USE_HOST_PTR, bytes, host.data());
    cl::CommandQueue(own, device).finish();
    std::vector<std::ifstream> all_descriptors;
    {
      const Limit limit(resource,
                        resource == RLIMIT_NOFILE
                            ? 256
                            : std::stoull(ProcessField(getpid(), "VmSize")) * 1024 + bytes / 8);
      while (resource == RLIMIT_NOFILE && all_descriptors.emplace_back("/dev/null")) {
      }
      for (int child = 0; child < 2; ++child) {
        EXPECT_TRUE(HoldsInChild([&] { return middle == 1 && (host[bytes / 2] = 7) != 0; }));
        EXPECT_TRUE(middle == 1);
      }
      buffer = cl::Buffer();
    }
    EXPECT_FALSE(IsShared(&host[bytes / 2]));
    EXPECT_EQ(std::ranges::count(host, 1), std::ssize(host));
  }
}

TEST_F(HostMemory, TheWorkerCannotSeeTheBytesAroundABuffer) {
  if (!UsesRings() || !IsCpu()) GTEST_SKIP() << "needs shared memory with the device";
  std::fill_n(pages, kPage, 's');
  const cl::Buffer buffer = Use(pages + 128);
  cl::Kernel peek(Build("kernel void peek(global uint* a) { a[0] = a[-1]; }"), "peek");
  peek.setArg(0, buffer);
  queue.enqueueTask(peek);
  EXPECT_NE(Download(buffer)[0], 0x73737373U);
}

TEST_F(HostMemory, AForkedChildHasItsOwnCopy) {
  const cl::Buffer used = Use(pages);
  UseForLong(used);
  const cl::Buffer allocated = Upload(Iota(kWords), CL_MEM_ALLOC_HOST_PTR);
  for (const cl::Buffer& buffer : {used, allocated}) {
    auto* words = static_cast<volatile cl_uint*>(
        queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, kBytes));
    const pid_t child = fork();
    if (child == 0) {
      words[6000] = 1;
      usleep(50'000);
      _exit(words[5000] == 5000 && clFinish(queue()) != CL_SUCCESS ? 0 : 1);
    }
    words[5000] = 2;
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(words[6000] == 6000);
    queue.enqueueUnmapMemObject(buffer, const_cast<cl_uint*>(words));
    EXPECT_EQ(Download(buffer)[5000], 2U);
  }
}

TEST_F(HostMemory, ChildrenShareOneCopyAndEachSeesItsOwnMoment) {
  constexpr size_t kLargeWords = 16 << 20;
  Words host(kLargeWords, 1);
  const cl::Buffer buffer(cl::Context(device), CL_MEM_USE_HOST_PTR, kLargeWords * 4, host.data());
  int go[2];
  ASSERT_EQ(pipe(go), 0);
  std::vector<pid_t> children;
  for (cl_uint child = 0; child < 4; ++child) {
    host[5000] = child;
    if (children.emplace_back(fork()) != 0) continue;
    close(go[1]);
    char nothing = 0;
    _exit(read(go[0], &nothing, 1) == 0 && host[5000] == child && host[kLargeWords / 2] == 1 ? 0
                                                                                             : 1);
  }
  host[5000] = host[kLargeWords / 2] = 9;
  for (const pid_t child : children) {
    EXPECT_LT(std::stoul(ProcessField(child, "Private_Dirty", "smaps_rollup")) << 10, kLargeWords);
  }
  const int64_t with_children = std::stoll(ProcessField(getpid(), "RssAnon"));
  for (const int end : go) close(end);
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  if (!AdoptsPages()) return;
  // The copy goes when they have.
  EXPECT_TRUE(Eventually(
      [&] { return std::stoll(ProcessField(getpid(), "RssAnon")) < with_children - (48 << 10); }));
}

size_t CountAreas() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

TEST_F(HostMemory, ManyMappedBuffersTakeFewAreas) {
  // The first is more than vm.max_map_count allows.
  for (const auto& [count, bytes] :
       {std::pair(UsesRings() && IsCpu() ? 70'000U : 1000U, 256), std::pair(1000U, 64 << 10)}) {
    const size_t before = CountAreas();
    std::vector<cl::Buffer> buffers;
    std::vector<cl_uint*> maps;
    for (cl_uint i = 0; i < count; ++i) {
      maps.push_back(static_cast<cl_uint*>(
          queue.enqueueMapBuffer(buffers.emplace_back(context, CL_MEM_ALLOC_HOST_PTR, bytes),
                                 CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0, bytes)));
      *maps.back() = i;
    }
    EXPECT_LT(CountAreas(), before + 200);
    EXPECT_TRUE(HoldsInChild([&, count = count] {
      return std::ranges::equal(maps, Iota(count), {},
                                [](cl_uint* word) { return std::exchange(*word, 0); });
    }));
    queue.enqueueUnmapMemObject(buffers[777], maps[777]);
    EXPECT_EQ(Download(buffers[777])[0], 777U);
  }
}

TEST_F(HostMemory, PagesArePrivateAgainAfterRelease) {
  {
    const cl::Buffer buffer = Use(pages);
    UseForLong(buffer);
    AddTwo(buffer);
  }
  EXPECT_FALSE(IsShared(pages + kPage));
  EXPECT_EQ(Words(reinterpret_cast<cl_uint*>(pages), reinterpret_cast<cl_uint*>(pages) + kWords),
            Iota(kWords, 2));
  madvise(pages, kBytes, MADV_DONTNEED);
  EXPECT_EQ(pages[5000], 0);
}

TEST_F(HostMemory, MemoryThatWasRemappedBeforeReleaseIsLeftAlone) {
  {
    const cl::Buffer buffer = Use(pages);
    UseForLong(buffer);
    ASSERT_EQ(
        mmap(pages, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        pages);
    pages[kPage] = 'x';
  }
  EXPECT_EQ(pages[kPage], 'x');
  EXPECT_TRUE(HoldsInChild([&] { return (pages[kPage] = 'y') != 0; }));
  EXPECT_EQ(pages[kPage], 'y');
}

TEST_F(HostMemory, AFileMappingStillReachesItsFile) {
  std::string path = testing::TempDir() + "/mappedXXXXXX";
  const int file = mkstemp(path.data());
  unlink(path.c_str());
  ASSERT_EQ(ftruncate(file, kBytes), 0);
  ASSERT_EQ(mmap(pages, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0), pages);
  const cl::Buffer buffer = Use(pages);
  AddTwo(buffer);
  Words stored(kWords);
  EXPECT_EQ(pread(file, stored.data(), kBytes, 0), static_cast<ssize_t>(kBytes));
  EXPECT_EQ(stored, Iota(kWords, 2));
  close(file);
}

TEST_F(HostMemory, ReadOnlyMemoryIsNeverWritten) {
  std::iota(reinterpret_cast<cl_uint*>(pages), reinterpret_cast<cl_uint*>(pages) + kWords, 0);
  mprotect(pages, kBytes, PROT_READ);
  const cl::Buffer buffer(context, CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY, kBytes, pages);
  queue.enqueueUnmapMemObject(buffer,
                              queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ, 0, kBytes));
  EXPECT_EQ(Download(buffer), Iota(kWords));
  EXPECT_FALSE(IsShared(pages + kPage));
}

TEST_F(HostMemory, StackMemoryIsCopied) {
  alignas(128) cl_uint stack[kWords];
  const cl::Buffer buffer = Use(stack);
  AddTwo(buffer);
  EXPECT_FALSE(IsShared(&stack[5000]));
  EXPECT_EQ(Download(buffer), Iota(kWords, 2));
}

TEST_F(HostMemory, OverlappingBuffersBothHaveTheBytes) {
  const cl::Buffer first = Use(pages);
  const cl::Buffer second(context, CL_MEM_USE_HOST_PTR | CL_MEM_READ_ONLY, kBytes / 2,
                          pages + kPage);
  EXPECT_EQ(Download(first), Iota(kWords));
  EXPECT_EQ(Download(second), Iota(kWords / 2, kPage / 4));
}

}  // namespace
}  // namespace clutch::test

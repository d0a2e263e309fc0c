#include <fcntl.h>
#include <sys/mman.h>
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

bool IsShared(const void* address) {
  return AreaOf(address).find("memfd:clutch") != std::string::npos;
}

template <typename Body>
bool HoldsInChild(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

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

  char* const pages = static_cast<char*>(mmap(nullptr, kBytes + 2 * kPage, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

TEST_F(HostMemory, UseHostPtrWorksAtAnyAlignmentAndSparesItsNeighbours) {
  for (const size_t offset : {0, 16, 128, 4080}) {
    std::fill_n(pages, kBytes + 2 * kPage, 'n');
    char* start = pages + offset;
    const cl::Buffer buffer = Use(start);
    EXPECT_EQ(AddTwo(buffer), start);
    EXPECT_EQ(Download(buffer), Iota(kWords, 2));
    EXPECT_EQ(IsShared(start + kPage), UsesRings());
    EXPECT_EQ(IsShared(start), UsesRings() && offset == 0);
    EXPECT_FALSE(IsShared(start + kBytes));
    EXPECT_EQ(std::string(pages, start), std::string(offset, 'n'));
    EXPECT_EQ(std::string(start + kBytes, kPage), std::string(kPage, 'n'));
  }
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

TEST_F(HostMemory, TheWorkerCannotSeeTheBytesAroundABuffer) {
  if (!UsesRings() || !IsCpu()) GTEST_SKIP() << "needs shared memory with the device";
  std::fill_n(pages, kPage, 's');
  const cl::Buffer buffer = Use(pages + 128);
  cl::Kernel peek(Build("kernel void peek(global uint* a) { a[0] = a[-1]; }"), "peek");
  peek.setArg(0, buffer);
  queue.enqueueTask(peek);
  EXPECT_EQ(Download(buffer)[0], 0U);
}

TEST_F(HostMemory, AForkedChildHasItsOwnCopy) {
  const cl::Buffer used = Use(pages);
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

TEST_F(HostMemory, PagesArePrivateAgainAfterRelease) {
  AddTwo(Use(pages));
  EXPECT_FALSE(IsShared(pages + kPage));
  EXPECT_EQ(Words(reinterpret_cast<cl_uint*>(pages), reinterpret_cast<cl_uint*>(pages) + kWords),
            Iota(kWords, 2));
  madvise(pages, kBytes, MADV_DONTNEED);
  EXPECT_EQ(pages[5000], 0);
}

TEST_F(HostMemory, MemoryThatWasRemappedBeforeReleaseIsLeftAlone) {
  {
    const cl::Buffer buffer = Use(pages);
    queue.finish();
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

// The actor's parts that fork, close descriptors, set limits and load plug-ins.
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <span>

#include "tests/support/actor.h"

namespace clutch::test {
namespace {

void SolveOnce() {
  const Gpu gpu;
  Solver(gpu, 64).Step();
}

void ListPlatforms() {
  cl_uint count = 0;
  Expect(clGetPlatformIDs(0, nullptr, &count) == CL_SUCCESS);
}

void InChildren(int count, const std::function<void()>& work) {
  for (int child = 0; child < count; ++child) {
    if (fork() != 0) continue;
    work();
    _exit(0);
  }
  int ended = 0;
  for (int status = 0; wait(&status) > 0; ++ended) Expect(status == 0);
  Expect(ended == count);
}

ptrdiff_t CountOwn(const std::string& what) {
  return std::distance(std::filesystem::directory_iterator("/proc/self/" + what), {});
}

// Children solve: after a listing, while another thread opens a job, and beside that job.
void Forks(const Arguments&) {
  ListPlatforms();
  InChildren(3, SolveOnce);
  std::vector<cl::Device> devices;
  cl::Platform::getDefault().getDevices(CL_DEVICE_TYPE_ALL, &devices);
  std::thread opening([&] { const cl::Context context(devices.at(0)); });
  InChildren(3, SolveOnce);
  opening.join();
  const Gpu gpu;
  Solver solver(gpu, 64);
  solver.Step();
  InChildren(2, SolveOnce);
  solver.Step();
  Say("solved");
}

// Lists, and then does as a program that becomes a service.
void CloseAll(const Arguments&) {
  std::signal(SIGCHLD, [](int) { std::_Exit(2); });
  const ptrdiff_t descriptors = CountOwn("fd");
  ListPlatforms();
  Expect(CountOwn("fd") == descriptors && CountOwn("task") == 1);
  closefrom(3);
  Expect(chdir("/") == 0 && clearenv() == 0);
  std::vector<FILE*> files(12);
  std::ranges::generate(files, std::tmpfile);
  SolveOnce();
  for (FILE* file : files) Expect(std::fseek(file, 0, SEEK_END) == 0 && std::ftell(file) == 0);
  Expect(waitpid(-1, nullptr, WNOHANG | __WALL) < 0 && errno == ECHILD);
#ifdef __SANITIZE_ADDRESS__
  // The leak check at exit starts a child.
  std::signal(SIGCHLD, SIG_DFL);
#endif
  Say("solved");
}

// Writes "!" at each SIGUSR1, and solves after SIGUSR2.
void Interruptible(const Arguments&) {
  static std::atomic<bool> go = false;
  std::signal(SIGUSR1, [](int) { Expect(write(STDOUT_FILENO, "!", 1) > 0); });
  std::signal(SIGUSR2, [](int) { go = true; });
  Say("listing");
  ListPlatforms();
  Say("listed");
  Eventually([] { return go.load(); });
  SolveOnce();
  Say("solved");
}

// Leaves without a word, while a child of its own lives on.
void Vanish(const Arguments&) {
  SolveOnce();
  if (fork() == 0) InputClosed(-1);
  _exit(0);
}

// Makes a new context at each SIGUSR1, until its input closes.
void Recover(const Arguments&) {
  static std::atomic<size_t> wanted = 1;
  std::signal(SIGUSR1, [](int) { ++wanted; });
  std::vector<Gpu> gpus;
  while (!InputClosed(5)) {
    if (gpus.size() == wanted) continue;
    Solver(gpus.emplace_back(), 64).Step();
    if (gpus.size() > 1) Expect(clFinish(gpus.front().queue()) != CL_SUCCESS);
    // An ended job keeps no descriptor.
    static const ptrdiff_t descriptors = CountOwn("fd");
    Expect(Eventually([] { return CountOwn("fd") == descriptors; }));
    Say("context", gpus.size());
  }
}

// Lists again when its input closes. Loaders ask an ICD only once, so it does without.
void ListAgain(const Arguments&) {
  void* icd = dlopen(getenv("OCL_ICD_VENDORS"), RTLD_NOW);
  const auto list =
      reinterpret_cast<clIcdGetPlatformIDsKHR_fn>(dlsym(icd, "clIcdGetPlatformIDsKHR"));
  for (int round = 0; round < 2; ++round) {
    cl_uint count = 0;
    list(0, nullptr, &count);
    Say("platforms", count);
    InputClosed(-1);
  }
  SolveOnce();
  Say("solved");
}

// Runs a kernel on each buffer and reads it through a map. A child must see the same, in pages of
// its own.
void CheckWithChild(const Gpu& gpu, const std::vector<cl::Buffer>& buffers, size_t words) {
  std::vector<cl_uint*> maps;
  for (const cl::Buffer& buffer : buffers) {
    gpu.Launch("add", buffer, 1);
    maps.push_back(static_cast<cl_uint*>(
        gpu.queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, words * 4)));
  }
  const Words expected = Iota(words, 1);
  const auto check_and_clear = [&] {
    for (cl_uint* mapped : maps) {
      Expect(std::ranges::equal(expected, std::span(mapped, words)));
      std::fill_n(mapped, words, 0);
    }
  };
  InChildren(1, check_and_clear);
  check_and_clear();
}

// [KIB]: uses larger buffers of each kind, under that limit on file size.
void LimitFileSize(const Arguments& arguments) {
  if (!arguments.empty()) {
    const rlimit limit = {std::stoul(arguments[0]) << 10, std::stoul(arguments[0]) << 10};
    Expect(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  }
  const Gpu gpu;
  for (const size_t words : {1 << 16, 5 << 20}) {
    Words host = Iota(words);
    CheckWithChild(gpu,
                   {gpu.Upload(host), gpu.Upload(host, CL_MEM_ALLOC_HOST_PTR),
                    cl::Buffer(gpu.context, CL_MEM_USE_HOST_PTR, words * 4, host.data())},
                   words);
  }
  Say("solved");
}

// Wraps many arrays on a kernel that cannot look up an address in /proc/self/maps.
void OldKernel(const Arguments&) {
  constexpr uint32_t kProcmapQuery = 0xC0686611;
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
                          BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kProcmapQuery, 0, 1),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program = {std::size(filter), filter};
  Expect(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
  constexpr size_t kWords = 1 << 15;
  const Gpu gpu;
  std::vector<Words> arrays(1000, Iota(kWords));
  std::vector<cl::Buffer> buffers;
  buffers.reserve(arrays.size());
  for (Words& array : arrays)
    buffers.emplace_back(gpu.context, CL_MEM_USE_HOST_PTR, kWords * 4, array.data());
  Say("areas", CountOwn("map_files"));
  CheckWithChild(gpu, buffers, kWords);
  Say("solved");
}

// LIBRARY
void LoadPlugIn(const Arguments& arguments) {
  SolveOnce();
  Expect(dlopen(arguments.at(0).c_str(), RTLD_NOW) != nullptr);
}

}  // namespace

Parts HostParts() {
  return {{"forks", Forks},
          {"close-all", CloseAll},
          {"interruptible", Interruptible},
          {"vanish", Vanish},
          {"recover", Recover},
          {"list-again", ListAgain},
          {"limit-file-size", LimitFileSize},
          {"old-kernel", OldKernel},
          {"plug-in", LoadPlugIn}};
}

}  // namespace clutch::test

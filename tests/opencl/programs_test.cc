#include <fcntl.h>

#include <filesystem>

#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr char kEveryKind[] = R"(
typedef struct { uint a, b, c; } Three;
kernel void kinds(global ulong* out, constant uint* table, local uint* scratch, ulong number, Three three, global uint* none) {
  scratch[get_local_id(0)] = table[get_local_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0)] = number + scratch[3 - get_local_id(0)] + three.c + (none ? 1000 : 0);
})";

class Programs : public OpenCl {
 protected:
  // Runs a kernel `value` that stores one word.
  cl_uint ValueOf(const cl::Program& built) const {
    const cl::Buffer out = Upload({0});
    cl::Kernel kernel(built, "value");
    kernel.setArg(0, out);
    queue.enqueueTask(kernel);
    return Download(out)[0];
  }

  void CheckEveryKind(const cl::Program& built) const {
    const cl::Buffer out = Upload(Words(8));
    const cl::Buffer table = Upload({1, 2, 3, 4});
    // A number that is also a live handle must stay a number.
    const auto number = reinterpret_cast<cl_ulong>(table());
    cl::Kernel kernel(built, "kinds");
    kernel.setArg(0, out);
    kernel.setArg(1, table);
    kernel.setArg(2, cl::Local(16));
    kernel.setArg(3, number);
    kernel.setArg(4, std::array<cl_uint, 3>{0, 0, 10});
    kernel.setArg(5, sizeof(void*), nullptr);
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, 4, 4);
    std::vector<cl_ulong> result(4);
    queue.enqueueReadBuffer(out, CL_TRUE, 0, 32, result.data());
    EXPECT_THAT(result, testing::ElementsAre(number + 14, number + 13, number + 12, number + 11));
  }

  static fs::path Write(const fs::path& name, const std::string& text) {
    fs::path path = fs::absolute(testing::TempDir()) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
    return path;
  }
};

TEST_F(Programs, TakeEveryKindOfArgumentFromSourceAndFromBinaries) {
  const cl::Program source = Build(kEveryKind);
  CheckEveryKind(source);
  CheckEveryKind(FromBinary(source));
  EXPECT_CL_ERROR(
      CL_INVALID_BINARY,
      cl::Program(context, {device}, cl::Program::Binaries{{1, 2, 3, 4, 5, 6, 7, 8, 9}}).build());
}

TEST_F(Programs, AFailedBuildHasItsLogAndItsOwnOptions) {
  const cl::Program broken(context, std::string("kernel void k() { undeclared_thing = 1; }"));
  EXPECT_CL_ERROR(CL_BUILD_PROGRAM_FAILURE, broken.build("-DMINE=1"));
  EXPECT_EQ(broken.getBuildInfo<CL_PROGRAM_BUILD_STATUS>(device), CL_BUILD_ERROR);
  EXPECT_THAT(broken.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device), HasSubstr("undeclared_thing"));
  EXPECT_EQ(broken.getBuildInfo<CL_PROGRAM_BUILD_OPTIONS>(device), "-DMINE=1");
  EXPECT_CL_ERROR(CL_INVALID_PROGRAM_EXECUTABLE, cl::Kernel(broken, "k"));
}

TEST_F(Programs, FindTheApplicationsHeaders) {
  const fs::path folder = Write("include/a.h", "#include \"nested/b.h\"\r\n").parent_path();
  Write("include/nested/b.h", "#include \"../c.h\"\n#define B 20\n");
  Write("include/c.h", "#define C 300\n");
  const fs::path absolute = Write("elsewhere/d.h", "#define D 4000\n");
  Write("elsewhere/e.h", "#define E 50000\n");
  const std::string source =
      "#include <a.h>\n#include \"" + absolute.string() +
      "\"\n"
      "#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n#include TEXT(PLACE/e.h)\n"
      "kernel void value(global uint* out) { *out = B + C + D + E; }";
  const std::string options =
      "-I " + folder.string() + " -D PLACE=" + absolute.parent_path().string();
  const cl::Program built = Build(source, options);
  EXPECT_EQ(ValueOf(built), 54320U);
  EXPECT_EQ(built.getInfo<CL_PROGRAM_SOURCE>(), source);

  Write("include/c.h", "#error changed\n");
  EXPECT_CL_ERROR(CL_BUILD_PROGRAM_FAILURE, built.build(options.c_str()));
  EXPECT_THAT(built.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device),
              testing::AllOf(HasSubstr("changed"), testing::Not(HasSubstr("clutch_client"))));
}

TEST_F(Programs, CompileAndLinkSeparately) {
  const cl::Program header(context, std::string("uint answer(void);"));
  const cl::Program caller(
      context,
      std::string(
          "#include \"answer.h\"\nkernel void value(global uint* out) { *out = answer(); }"));
  const cl::Program callee(context, std::string("uint answer(void) { return 42; }"));
  const char* name = "answer.h";
  ASSERT_EQ(clCompileProgram(caller(), 0, nullptr, nullptr, 1, &header(), &name, nullptr, nullptr),
            CL_SUCCESS);
  callee.compile();
  EXPECT_EQ(ValueOf(cl::linkProgram(caller, callee)), 42U);
}

TEST_F(Programs, ArgumentInfoIsThereWhenAskedFor) {
  const cl::Kernel kernel(Build(kKernels, "-cl-kernel-arg-info"), "add");
  EXPECT_EQ(kernel.getArgInfo<CL_KERNEL_ARG_NAME>(1), "by");
  EXPECT_EQ(kernel.getArgInfo<CL_KERNEL_ARG_ADDRESS_QUALIFIER>(0),
            static_cast<cl_uint>(CL_KERNEL_ARG_ADDRESS_GLOBAL));
  // ROCm gives it unasked.
  EXPECT_CL_ERROR(
      HasExtension("cl_amd_device_attribute_query") ? CL_SUCCESS : CL_KERNEL_ARG_INFO_NOT_AVAILABLE,
      cl::Kernel(program, "add").getArgInfo<CL_KERNEL_ARG_NAME>(1));
}

TEST_F(Programs, EachLaunchKeepsTheArgumentsOfItsMoment) {
  const cl::Buffer first = Upload(Words(64));
  const cl::Buffer second = Upload(Words(64));
  cl::UserEvent gate(context);
  const std::vector<cl::Event> waits = {gate};
  const cl::CommandQueue other(context, device);
  cl::Kernel kernel(program, "add");
  kernel.setArg(0, first);
  kernel.setArg(1, 1U);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, 64, 64, &waits);
  kernel.setArg(0, second);
  kernel.setArg(1, 2U);
  const cl::Kernel clone(clCloneKernel(kernel(), nullptr));
  other.enqueueNDRangeKernel(kernel, cl::NullRange, 64, 64);
  other.enqueueNDRangeKernel(clone, cl::NullRange, 64, 64);
  other.finish();
  gate.setStatus(CL_COMPLETE);
  EXPECT_EQ(Download(first), Words(64, 1));
  EXPECT_EQ(Download(second), Words(64, 4));
}

TEST_F(Programs, LaunchWithOffsetsInSeveralDimensions) {
  cl::Kernel kernel(
      Build("kernel void mark(global uint* a) { a[get_global_id(1) * 4 + get_global_id(0)] = 1; }"),
      "mark");
  const cl::Buffer grid = Upload(Words(12));
  kernel.setArg(0, grid);
  queue.enqueueNDRangeKernel(kernel, {1, 1}, {2, 2});
  EXPECT_EQ(Download(grid), (Words{0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0}));
}

TEST_F(Programs, BadLaunchesFailInTheCallItself) {
  cl::Kernel kernel(program, "add");
  const auto launch = [&](size_t global, size_t local) {
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, global, local);
  };
  EXPECT_CL_ERROR(CL_INVALID_KERNEL_ARGS, launch(1, 1));
  EXPECT_CL_ERROR(CL_INVALID_ARG_INDEX, kernel.setArg(2, 0U));
  EXPECT_CL_ERROR(CL_INVALID_ARG_SIZE, kernel.setArg(1, cl_ulong{0}));
  EXPECT_CL_ERROR(CL_INVALID_MEM_OBJECT, kernel.setArg(0, cl_ulong{0xdead0}));
  // Some drivers take that.
  EXPECT_THAT(ErrorOf([&] { cl::Kernel(Build(kEveryKind), "kinds").setArg(2, cl::Local(0)); }),
              testing::AnyOf(CL_INVALID_ARG_SIZE, IsPocl() ? CL_INVALID_ARG_SIZE : CL_SUCCESS));
  EXPECT_CL_ERROR(CL_INVALID_KERNEL_NAME, cl::Kernel(program, "absent"));
  cl::Buffer buffer = Upload(Words(64));
  kernel.setArg(0, buffer);
  kernel.setArg(1, 0U);
  if (!DeviceValue<cl_bool>(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT)) {
    EXPECT_CL_ERROR(CL_INVALID_WORK_GROUP_SIZE, launch(64, 7));
  }
  buffer = cl::Buffer();
  queue.enqueueMarkerWithWaitList();
  queue.finish();
  EXPECT_CL_ERROR(CL_INVALID_WORK_ITEM_SIZE, launch(1 << 20, 1 << 20));
  EXPECT_CL_ERROR(CL_INVALID_KERNEL_ARGS, launch(64, 64));  // Its buffer is released.
  EXPECT_CL_ERROR(CL_INVALID_OPERATION, program.build());
}

TEST_F(Programs, PrintfArrivesBeforeTheEventCompletes) {
  cl::Kernel kernel(
      Build("kernel void say(uint n) { printf(\"item %u of %u\\n\", (uint)get_global_id(0), n); }"),
      "say");
  kernel.setArg(0, 1U);
  testing::internal::CaptureStdout();
  cl::Event event;
  queue.enqueueTask(kernel, nullptr, &event);
  event.wait();
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "item 0 of 1\n");
}

TEST_F(Programs, AFullStandardOutputHoldsUpNoOtherThreadsCalls) {
  cl::Kernel kernel(Build("kernel void say() { printf(\"last\\n\"); }"), "say");
  const cl::Buffer buffer = Upload(Iota(64));
  const cl::CommandQueue printing(context, device);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  std::string text(fcntl(ends[1], F_GETPIPE_SZ), '.');
  ASSERT_EQ(write(ends[1], text.data(), text.size()), std::ssize(text));
  std::fflush(stdout);
  const int saved = dup(STDOUT_FILENO);
  dup2(ends[1], STDOUT_FILENO);
  cl::Event event;
  printing.enqueueTask(kernel, nullptr, &event);
  std::thread waiter([&] { printing.finish(); });
  // Its first launch compiles the kernel.
  std::this_thread::sleep_for(500ms);
  const bool others_work = Download(buffer) == Iota(64);
  const cl_int status = StatusOf(event);
  const bool emptied = read(ends[0], text.data(), text.size()) == std::ssize(text);
  waiter.join();
  dup2(saved, STDOUT_FILENO);
  EXPECT_TRUE(others_work && emptied);
  EXPECT_GT(status, CL_COMPLETE);
  text.resize(read(ends[0], text.data(), text.size()));
  EXPECT_EQ(text, "last\n");
  for (const int fd : {ends[0], ends[1], saved}) close(fd);
}

TEST_F(Programs, ANativeKernelRunsHereInQueueOrder) {
  if (!(device.getInfo<CL_DEVICE_EXECUTION_CAPABILITIES>() & CL_EXEC_NATIVE_KERNEL)) GTEST_SKIP();
  const cl::Buffer buffer = Upload(Iota(64));
  struct Arguments {
    cl_uint* words;
    pid_t* where;
  };
  pid_t where = 0;
  Arguments arguments = {nullptr, &where};
  const std::vector<cl::Memory> buffers = {buffer};
  const std::vector<const void*> places = {&arguments.words};
  Launch("add", buffer, 1);
  queue.enqueueNativeKernel(
      [](void* given) {
        *static_cast<Arguments*>(given)->where = getpid();
        static_cast<Arguments*>(given)->words[3] *= 10;
      },
      {&arguments, sizeof arguments}, &buffers, &places);
  Launch("add", buffer, 1);
  EXPECT_EQ(Download(buffer)[3], 41U);
  EXPECT_EQ(where, getpid());
}

}  // namespace
}  // namespace clutch::test

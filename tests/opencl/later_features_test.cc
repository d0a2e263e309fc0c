// SPIR-V, sub-groups and pipes, on drivers that have them.
#include "tests/opencl/fixture.h"

namespace clutch::test {
namespace {

class LaterFeatures : public OpenCl {
 protected:
  std::string LatestLanguage() const {
    return DeviceValue<cl_version>(CL_DEVICE_NUMERIC_VERSION) != 0 ? "-cl-std=CL3.0"
                                                                   : "-cl-std=CL2.0";
  }
};

// `kernel void k(global uint* out) { *out = CONSTANT; }`, where the constant has the id 1, and is 5
// unless it is specialised.
Words StoringModule() {
  enum : cl_uint {
    kFunction = 1,
    kConstant,
    kVoid,
    kUint,
    kPointer,
    kSignature,
    kOut,
    kLabel,
    kEnd
  };
  Words module = {0x07230203, 0x10000, 0, kEnd, 0};
  const auto add = [&](cl_uint operation, const Words& operands) {
    module.push_back((operands.size() + 1) << 16 | operation);
    module.insert(module.end(), operands.begin(), operands.end());
  };
  add(17, {4});                                // OpCapability Addresses
  add(17, {6});                                // OpCapability Kernel
  add(14, {2, 2});                             // OpMemoryModel Physical64 OpenCL
  add(15, {6, kFunction, 'k'});                // OpEntryPoint Kernel
  add(71, {kConstant, 1, 1});                  // OpDecorate SpecId
  add(19, {kVoid});                            // OpTypeVoid
  add(21, {kUint, 32, 0});                     // OpTypeInt
  add(32, {kPointer, 5, kUint});               // OpTypePointer CrossWorkgroup
  add(33, {kSignature, kVoid, kPointer});      // OpTypeFunction
  add(50, {kUint, kConstant, 5});              // OpSpecConstant
  add(54, {kVoid, kFunction, 0, kSignature});  // OpFunction
  add(55, {kPointer, kOut});                   // OpFunctionParameter
  add(248, {kLabel});                          // OpLabel
  add(62, {kOut, kConstant});                  // OpStore
  add(253, {});                                // OpReturn
  add(56, {});                                 // OpFunctionEnd
  return module;
}

TEST_F(LaterFeatures, SpirvRunsWithItsSpecialisedConstants) {
  if (DeviceValue<std::array<char, 256>>(CL_DEVICE_IL_VERSION)[0] == 0) GTEST_SKIP();
  const Words module = StoringModule();
  for (const cl_uint value : {5, 9}) {
    const cl::Program loaded(
        clCreateProgramWithIL(context(), module.data(), module.size() * 4, nullptr));
    ASSERT_NE(loaded(), nullptr);
    if (value != 5) {
      ASSERT_EQ(clSetProgramSpecializationConstant(loaded(), 1, sizeof value, &value), CL_SUCCESS);
    }
    loaded.build();
    const cl::Buffer out = Upload({0});
    cl::Kernel kernel(loaded, "k");
    kernel.setArg(0, out);
    queue.enqueueTask(kernel);
    EXPECT_EQ(Download(out), Words{value});
  }
}

TEST_F(LaterFeatures, SubGroupsAreAsTheirQueriesSay) {
  if (!HasExtension("cl_khr_subgroups") && !HasExtension("cl_intel_subgroups")) GTEST_SKIP();
  cl::Kernel kernel(Build("kernel void k(global uint* out) {"
                          " out[get_global_id(0)] = sub_group_reduce_add(1); }",
                          LatestLanguage()),
                    "k");
  const size_t group = 64;
  size_t size = 0;
  ASSERT_EQ(clGetKernelSubGroupInfo(kernel(), device(), CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE,
                                    sizeof group, &group, sizeof size, &size, nullptr),
            CL_SUCCESS);
  const cl::Buffer out = Upload(Words(group));
  kernel.setArg(0, out);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, group, group);
  EXPECT_EQ(Download(out), Words(group, size));
}

TEST_F(LaterFeatures, APipeCarriesPacketsBetweenKernels) {
  if (DeviceValue<cl_uint>(CL_DEVICE_PIPE_MAX_PACKET_SIZE) == 0) GTEST_SKIP();
  const cl::Program source = Build(
      "kernel void put(write_only pipe uint to) { uint x = get_global_id(0); write_pipe(to, &x); }"
      "kernel void take(read_only pipe uint from, global uint* seen) {"
      " uint x; if (read_pipe(from, &x) == 0) seen[x] = x + 1; }",
      LatestLanguage());
  for (const cl::Program& built : {source, FromBinary(source)}) {
    const cl::Memory pipe(clCreatePipe(context(), 0, sizeof(cl_uint), 64, nullptr, nullptr), false);
    const cl::Buffer seen = Upload(Words(16));
    cl::Kernel put(built, "put");
    cl::Kernel take(built, "take");
    put.setArg(0, pipe);
    take.setArg(0, pipe);
    take.setArg(1, seen);
    for (const cl::Kernel& kernel : {put, take})
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, 16);
    EXPECT_EQ(Download(seen), Iota(16, 1));
  }
}

}  // namespace
}  // namespace clutch::test

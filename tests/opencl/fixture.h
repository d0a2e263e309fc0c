// The end-to-end suite is an ordinary OpenCL program. tests/support/with-daemon runs it over each
// carrier.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/sim_gpu.h"
#include "tests/support/wait.h"

namespace clutch::test {

class OpenCl : public testing::Test, protected Gpu {
 protected:
  OpenCl() : Gpu(Shared()) {}
  void TearDown() override { queue.finish(); }

  bool IsCpu() const { return device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU; }
  // Also under the simulated GPU.
  bool IsPocl() const {
    return cl::Platform(device.getInfo<CL_DEVICE_PLATFORM>()).getInfo<CL_PLATFORM_VENDOR>() ==
           "The pocl project";
  }
  static bool UsesRings() {
    const char* servers = getenv("CLUTCH_SERVERS");
    return servers != nullptr && std::string(servers).starts_with("unix:") &&
           getenv("CLUTCH_TRANSPORT") == nullptr;
  }
  // Whether this job makes a USE_HOST_PTR buffer's pages shared ones.
  bool AdoptsPages() const { return UsesRings() && SimulatedHabits(*this) != "mesa"; }
  // Whether the driver works on the memory of a USE_HOST_PTR buffer, and this job shares it.
  bool UsesHostPointersInPlace() const {
    return UsesRings() && (IsCpu() || HasExtension("cl_amd_device_attribute_query"));
  }
  // It may have no argument info.
  cl::Program FromBinary(const cl::Program& source) const {
    cl::Program binary(context, {device}, source.getInfo<CL_PROGRAM_BINARIES>());
    binary.build();
    return binary;
  }
  bool HasExtension(std::string_view name) const {
    return (" " + device.getInfo<CL_DEVICE_EXTENSIONS>() + " ")
        .contains(" " + std::string(name) + " ");
  }
  template <typename Value>
  Value DeviceValue(cl_device_info name) const {
    Value value = {};
    clGetDeviceInfo(device(), name, sizeof value, &value, nullptr);
    return value;
  }

 private:
  static const Gpu& Shared() {
    // Destroyed at exit, like an application's globals.
    static const Gpu gpu;
    return gpu;
  }
};

#define EXPECT_CL_ERROR(code, ...) EXPECT_EQ(ErrorOf([&] { __VA_ARGS__; }), code)

}  // namespace clutch::test

// What the tests' OpenCL programs share. They use Khronos' C++ bindings and the real loader.
#pragma once

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 110
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#include <CL/opencl.hpp>
#include <numeric>
#include <string>
#include <vector>

namespace clutch::test {

using Words = std::vector<cl_uint>;

inline constexpr char kKernels[] = R"(
kernel void add(global uint* a, uint by) { a[get_global_id(0)] += by; }
kernel void churn(global uint* a, uint rounds) {
  uint x = a[get_global_id(0)];
  for (uint i = 0; i < rounds; ++i) x = (x ^ (x >> 7)) * 2654435761u + 1;
  a[get_global_id(0)] = x;
}
kernel void spin(volatile global uint* a, uint until) { while (a[0] != until) {} }
kernel void stray(global uint* a, uint by) { a[(1ul << 40) + get_global_id(0)] = by; }
)";

inline Words Iota(size_t count, cl_uint first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

inline cl::Device FirstDevice() {
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  std::vector<cl::Device> devices;
  platforms.at(0).getDevices(CL_DEVICE_TYPE_ALL, &devices);
  return devices.at(0);
}

// That device, with the kernels above.
struct Gpu {
  Gpu() {
    device = FirstDevice();
    context = cl::Context(device);
    queue = cl::CommandQueue(context, device);
    program = Build(kKernels);
  }

  cl::Program Build(const std::string& source, const std::string& options = "") const {
    cl::Program built(context, source);
    built.build(options.c_str());
    return built;
  }

  cl::Buffer Upload(Words words, cl_mem_flags flags = 0) const {
    return {context, flags | CL_MEM_COPY_HOST_PTR, words.size() * sizeof(cl_uint), words.data()};
  }

  Words Download(const cl::Buffer& buffer) const {
    Words words(buffer.getInfo<CL_MEM_SIZE>() / sizeof(cl_uint));
    queue.enqueueReadBuffer(buffer, CL_TRUE, 0, words.size() * sizeof(cl_uint), words.data());
    return words;
  }

  // Runs one of the kernels over all the buffer's words. A fixed group size lets a CPU driver
  // compile it once.
  cl::Event Launch(const char* name, const cl::Buffer& buffer, cl_uint value,
                   const cl::CommandQueue* on = nullptr,
                   const std::vector<cl::Event>& after = {}) const {
    cl::Kernel kernel(program, name);
    kernel.setArg(0, buffer);
    kernel.setArg(1, value);
    const size_t words = buffer.getInfo<CL_MEM_SIZE>() / sizeof(cl_uint);
    cl::Event event;
    (on != nullptr ? *on : queue)
        .enqueueNDRangeKernel(kernel, cl::NullRange, words, words % 64 == 0 ? 64 : 1, &after,
                              &event);
    return event;
  }

  cl::Device device;
  cl::Context context;
  cl::CommandQueue queue;
  cl::Program program;
};

// The query of cl_clutch_server, by its published number.
inline std::string ServerOf(const cl::Platform& platform) {
  std::string address;
  platform.getInfo(0xC1070001, &address);
  return address;
}

// The OpenCL error that the call ends with.
template <typename Call>
cl_int ErrorOf(Call call) {
  try {
    call();
  } catch (const cl::Error& error) {
    return error.err();
  }
  return CL_SUCCESS;
}

inline cl_int StatusOf(const cl::Event& event) {
  return event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
}

}  // namespace clutch::test

// An ordinary OpenCL program, which knows nothing of Clutch: it squares numbers and checks them.
#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 110
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <iostream>
#include <numeric>

int main() try {
  constexpr cl_uint kCount = 1 << 20;
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  std::vector<cl::Device> devices;
  platforms.at(0).getDevices(CL_DEVICE_TYPE_ALL, &devices);
  const cl::Context context(devices.at(0));
  const cl::CommandQueue queue(context, devices[0]);
  const cl::Program program(
      context, "kernel void square(global uint* a) { a[get_global_id(0)] *= a[get_global_id(0)]; }",
      true);

  std::vector<cl_uint> numbers(kCount);
  std::iota(numbers.begin(), numbers.end(), 0);
  const size_t bytes = kCount * sizeof(cl_uint);
  const cl::Buffer buffer(context, CL_MEM_USE_HOST_PTR, bytes, numbers.data());
  cl::Kernel square(program, "square");
  square.setArg(0, buffer);
  queue.enqueueNDRangeKernel(square, cl::NullRange, kCount);
  void* mapped = queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ, 0, bytes);
  cl_uint right = 0;
  for (cl_uint i = 0; i < kCount; ++i) right += numbers[i] == i * i;
  queue.enqueueUnmapMemObject(buffer, mapped);
  queue.finish();

  std::cout << right << " of " << kCount << " squares are right, on "
            << devices[0].getInfo<CL_DEVICE_NAME>() << " through "
            << platforms[0].getInfo<CL_PLATFORM_NAME>() << "\n";
  return right == kCount ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << " failed\n";
  return 1;
}

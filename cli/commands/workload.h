// A small OpenCL program that `bench` and `doctor` run through Clutch, as any application would.
#pragma once

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 110
#define CL_HPP_TARGET_OPENCL_VERSION 120
#undef CL_TARGET_OPENCL_VERSION
#include <CL/opencl.hpp>
#include <functional>

#include "absl/status/status.h"

namespace clutch::cli {

struct Workload {
  explicit Workload(const cl::Device& device);

  // Adds one to each of the buffer's first words.
  void Increment(const cl::Buffer& buffer, size_t words);

  cl::Context context;
  cl::CommandQueue queue;
  cl::Kernel kernel;
};

// Every device of every daemon. Call SelectIcd() first.
std::vector<cl::Device> AllDevices();

// As `clutch devices` has them.
cl_uint IdOf(const cl::Device& device);
std::string ServerOf(const cl::Device& device);
// "device 2 on HOST:PORT, NAME"
std::string TitleOf(uint64_t id, const std::string& server, const std::string& name);

// The bindings report errors by exceptions, which end here.
absl::Status Attempt(const std::function<absl::Status()>& work);

}  // namespace clutch::cli

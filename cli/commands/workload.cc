#include "cli/commands/workload.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/base/extensions.h"

namespace clutch::cli {

Workload::Workload(const cl::Device& device) : context(device), queue(context, device) {
  const cl::Program program(
      context, "kernel void increment(global uint* words) { words[get_global_id(0)] += 1; }");
  // Left to themselves, the bindings ask for OpenCL C 2.0.
  program.build("");
  kernel = cl::Kernel(program, "increment");
}

void Workload::Increment(const cl::Buffer& buffer, size_t words) {
  kernel.setArg(0, buffer);
  queue.enqueueNDRangeKernel(kernel, cl::NullRange, words);
}

std::vector<cl::Device> AllDevices() {
  std::vector<cl::Device> all;
  Attempt([&] {
    std::vector<cl::Platform> platforms;
    cl::Platform::get(&platforms);
    for (const cl::Platform& platform : platforms) {
      std::vector<cl::Device> devices;
      platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
      all.insert(all.end(), devices.begin(), devices.end());
    }
    return absl::OkStatus();
  }).IgnoreError();  // Having no platform is the only failure, and the ICD has said why.
  return all;
}

cl_uint IdOf(const cl::Device& device) {
  cl_uint id = 0;
  device.getInfo(kDeviceId, &id);
  return id;
}

std::string ServerOf(const cl::Device& device) {
  std::string server;
  cl::Platform(device.getInfo<CL_DEVICE_PLATFORM>()).getInfo(kPlatformServer, &server);
  return server;
}

std::string TitleOf(uint64_t id, const std::string& server, const std::string& name) {
  return absl::StrCat("device ", id, " on ", server, ", ", name);
}

absl::Status Attempt(const std::function<absl::Status()>& work) {
  try {
    return work();
  } catch (const cl::BuildError& error) {
    std::string logs;
    for (const auto& [device, log] : error.getBuildLog()) logs += log;
    return absl::UnknownError(absl::StrCat("a build failed with OpenCL error ", error.err(), ": ",
                                           absl::StripAsciiWhitespace(logs)));
  } catch (const cl::Error& error) {
    return absl::UnknownError(
        absl::StrCat(error.what(), " failed with OpenCL error ", error.err()));
  }
}

}  // namespace clutch::cli

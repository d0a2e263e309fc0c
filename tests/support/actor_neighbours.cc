#include <atomic>
#include <csignal>

#include <random>
#include "tests/support/actor.h"

namespace clutch::test {
namespace {

// Launches on two queues that share a kernel, with arguments that change, until its input closes.
void Interleave(const Arguments&) {
  const Gpu gpu;
  const cl::CommandQueue queues[] = {gpu.queue, {gpu.context, gpu.device}};
  const cl::Buffer words[] = {gpu.Upload({0}), gpu.Upload({0})};
  cl::Kernel add(gpu.program, "add");
  cl_uint sums[2] = {};
  std::mt19937 random(1);
  Say("interleaving");
  while (!InputClosed()) {
    for (int i = 0; i < 20; ++i) {
      const size_t which = random() % 5 == 0;
      const cl_uint amount = random() % 2 + 1;
      add.setArg(0, words[which]);
      add.setArg(1, amount);
      queues[which].enqueueNDRangeKernel(add, cl::NullRange, 1);
      sums[which] += amount;
    }
    for (const size_t which : {0, 1}) {
      cl_uint sum = 0;
      queues[which].enqueueReadBuffer(words[which], CL_TRUE, 0, sizeof sum, &sum);
      Expect(sum == sums[which]);
    }
  }
}

// Says whether one queue gets on while another has a backlog of kernels of 64 work-items.
void Overtake(const Arguments&) {
  const Gpu gpu;
  Gpu second = gpu;
  second.queue = cl::CommandQueue(gpu.context, gpu.device);
  const cl::Buffer slow = gpu.Upload(Words(64));
  const cl::Buffer quick = gpu.Upload({0});
  const cl::Event first = gpu.Launch("churn", slow, 1);
  for (int i = 0; i < 3; ++i) gpu.Launch("churn", slow, 1);
  second.Launch("add", quick, 1);
  Expect(second.Download(quick)[0] == 1 && StatusOf(first) > CL_COMPLETE);
  Say("solved");
}

}  // namespace

Parts NeighbourParts() { return {{"interleave", Interleave}, {"overtake", Overtake}}; }

}  // namespace clutch::test

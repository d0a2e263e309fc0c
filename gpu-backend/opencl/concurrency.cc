#include "gpu-backend/opencl/concurrency.h"

#include <algorithm>
#include <chrono>

#include "gpu-backend/opencl/host_memory.h"

namespace clutch::gpu {
namespace {

using Duration = std::chrono::steady_clock::duration;

// Keeps one work-item busy, in a context of its own.
struct Spinner {
  bool Prepare(cl_device_id device) {
    context = CreateContext({&device, 1});
    if (!context.ok()) return false;
    queue = CreateQueue(context->get(), device);
    kernel = BuildKernel(context->get(), "spin",
                         "kernel void spin(global uint* a, uint n) { uint x = n; "
                         "while (n--) x = (x ^ (x >> 7)) * 2654435761u + 1; *a = x; }");
    word = Memory::Create("clCreateBuffer", context->api().clCreateBuffer, context->get(), 0,
                          sizeof(cl_uint), nullptr);
    return queue.ok() && kernel.ok() && word.ok() &&
           context->api().clSetKernelArg(kernel->get(), 0, sizeof(cl_mem), word->out()) ==
               CL_SUCCESS;
  }

  void Start(cl_uint rounds) const {
    const size_t one = 1;
    const cl_icd_dispatch& api = queue->api();
    api.clSetKernelArg(kernel->get(), 1, sizeof rounds, &rounds);
    api.clEnqueueNDRangeKernel(queue->get(), kernel->get(), 1, nullptr, &one, &one, 0, nullptr,
                               nullptr);
    api.clFlush(queue->get());
  }

  absl::StatusOr<Context> context;
  absl::StatusOr<Queue> queue;
  absl::StatusOr<Memory> word;
  absl::StatusOr<Kernel> kernel;
};

// The best of several, since whatever else runs can only add time.
Duration TimeTogether(std::span<const Spinner> spinners, cl_uint rounds) {
  Duration best = Duration::max();
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    for (const Spinner& spinner : spinners) spinner.Start(rounds);
    for (const Spinner& spinner : spinners) spinner.queue->api().clFinish(spinner.queue->get());
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return best;
}

}  // namespace

bool TakesTurns(cl_device_id device) {
  constexpr std::chrono::milliseconds kLongEnough{8};
  Spinner spinners[2];
  if (!spinners[0].Prepare(device) || !spinners[1].Prepare(device)) return false;
  for (cl_uint rounds = 1 << 14; rounds != 0; rounds *= 2) {
    const Duration alone = TimeTogether({spinners, 1}, rounds);
    if (alone >= kLongEnough) return TimeTogether(spinners, rounds) > alone * 3 / 2;
  }
  return false;
}

}  // namespace clutch::gpu

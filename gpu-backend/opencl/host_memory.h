// How a device reaches the host's pages.
#pragma once

#include <span>

#include "gpu-backend/opencl/opencl.h"

namespace clutch::gpu {

absl::StatusOr<Context> CreateContext(std::span<const cl_device_id> devices);
absl::StatusOr<Queue> CreateQueue(cl_context context, cl_device_id device, bool profiling = false);

// Whether the device works on shared pages in place, so that host and device see each other's
// writes with no map or unmap. OpenCL promises that nowhere, so this tries it.
bool UsesHostPointersInPlace(cl_device_id device);

// Keeps pages pinned, so that transfers to and from them run by DMA. Wrapping them in a
// USE_HOST_PTR buffer and keeping that mapped does so on every driver that can.
class Pin {
 public:
  static absl::StatusOr<Pin> Create(cl_context context, cl_device_id device, std::span<char> pages);
  Pin(Pin&&) = default;
  ~Pin();

 private:
  Pin(Queue queue, Memory buffer, void* mapped)
      : queue_(std::move(queue)), buffer_(std::move(buffer)), mapped_(mapped) {}

  Queue queue_;
  Memory buffer_;
  void* mapped_;
};

}  // namespace clutch::gpu

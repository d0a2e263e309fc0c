// How a device reaches the host's pages.
#pragma once

#include <memory>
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
  // Pins can share a queue, which costs the driver a thread.
  static absl::StatusOr<Pin> Create(cl_context context, std::shared_ptr<Queue> queue,
                                    std::span<char> pages);
  Pin(Pin&&) = default;
  ~Pin();

 private:
  Pin(std::shared_ptr<Queue> queue, Memory buffer, void* mapped)
      : queue_(std::move(queue)), buffer_(std::move(buffer)), mapped_(mapped) {}

  std::shared_ptr<Queue> queue_;
  Memory buffer_;
  void* mapped_;
};

}  // namespace clutch::gpu

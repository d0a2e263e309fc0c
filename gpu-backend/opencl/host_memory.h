// How a device reaches the host's pages.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "gpu-backend/opencl/opencl.h"

namespace clutch::gpu {

absl::StatusOr<Context> CreateContext(std::span<const cl_device_id> devices,
                                      std::vector<cl_context_properties> properties = {});
absl::StatusOr<Queue> CreateQueue(cl_context context, cl_device_id device,
                                  cl_command_queue_properties flags = 0);

absl::StatusOr<Kernel> BuildKernel(cl_context context, const char* name, const char* source);

// What a driver makes of shared pages in a USE_HOST_PTR buffer.
enum class HostPointers {
  // Host and device see each other's writes with no map or unmap.
  kInPlace,
  // The device has a copy, and the pages are pinned for transfers to it.
  kPinned,
  // There is only the copy.
  kCopied
};

// OpenCL promises none of that, so this tries it.
HostPointers TryHostPointers(cl_device_id device);
// Whether it works in place on the pages of an image too, with rows of any length.
bool TryImagesInPlace(cl_device_id device);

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

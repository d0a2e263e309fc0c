#include "gpu-backend/host_memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace clutch::gpu {
namespace {

absl::StatusOr<Memory> Wrap(cl_context context, std::span<char> pages) {
  return Memory::Create("clCreateBuffer", Api(context).clCreateBuffer, context,
                        CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, pages.size(), pages.data());
}

// Twice, since a driver with a copy of its own still reads the pages the first time.
bool CopiesInPlace(cl_context context, const Queue& queue, std::span<char> pages) {
  const absl::StatusOr<Memory> buffer = Wrap(context, pages);
  if (!buffer.ok()) return false;
  const size_t half = pages.size() / 2;
  for (const char value : {'a', 'b'}) {
    std::ranges::fill(pages.first(half), value);
    if (queue.api().clEnqueueCopyBuffer(queue.get(), buffer->get(), buffer->get(), 0, half, half, 0,
                                        nullptr, nullptr) != CL_SUCCESS ||
        queue.api().clFinish(queue.get()) != CL_SUCCESS ||
        !std::ranges::equal(pages.first(half), pages.subspan(half, half))) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<Context> CreateContext(std::span<const cl_device_id> devices) {
  const cl_icd_dispatch& api = Api(devices.front());
  cl_platform_id platform = nullptr;
  api.clGetDeviceInfo(devices.front(), CL_DEVICE_PLATFORM, sizeof(void*), &platform, nullptr);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                              reinterpret_cast<cl_context_properties>(platform), 0};
  return Context::Create("clCreateContext", api.clCreateContext, properties, devices.size(),
                         devices.data(), nullptr, nullptr);
}

absl::StatusOr<Queue> CreateQueue(cl_context context, cl_device_id device, bool profiling) {
  return Queue::Create("clCreateCommandQueue", Api(context).clCreateCommandQueue, context, device,
                       profiling ? CL_QUEUE_PROFILING_ENABLE : 0);
}

bool SharesHostMemory(cl_device_id device) {
  if (!QueryValue<cl_bool>(Api(device).clGetDeviceInfo, device, CL_DEVICE_HOST_UNIFIED_MEMORY)) {
    return false;
  }
  constexpr size_t kBytes = 64 << 10;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  const absl::Cleanup unmap = [pages] { munmap(pages, kBytes); };
  const absl::StatusOr<Context> context = CreateContext({&device, 1});
  if (!context.ok()) return false;
  const absl::StatusOr<Queue> queue = CreateQueue(context->get(), device);
  const std::span all(static_cast<char*>(pages), kBytes);
  return queue.ok() && CopiesInPlace(context->get(), *queue, all.first(kBytes / 2)) &&
         CopiesInPlace(context->get(), *queue, all.subspan(kBytes / 2 + 16, 256));
}

absl::StatusOr<Pin> Pin::Create(cl_context context, cl_device_id device, std::span<char> pages) {
  absl::StatusOr<Queue> queue = CreateQueue(context, device);
  if (!queue.ok()) return queue.status();
  absl::StatusOr<Memory> buffer = Wrap(context, pages);
  if (!buffer.ok()) return buffer.status();
  cl_int code = CL_SUCCESS;
  void* mapped = queue->api().clEnqueueMapBuffer(queue->get(), buffer->get(), CL_TRUE, CL_MAP_READ,
                                                 0, pages.size(), 0, nullptr, nullptr, &code);
  if (code != CL_SUCCESS) return Check(code, "clEnqueueMapBuffer");
  return Pin(*std::move(queue), *std::move(buffer), mapped);
}

Pin::~Pin() {
  if (!queue_) return;
  queue_.api().clEnqueueUnmapMemObject(queue_.get(), buffer_.get(), mapped_, 0, nullptr, nullptr);
  queue_.api().clFinish(queue_.get());
}

}  // namespace clutch::gpu

#include "gpu-backend/opencl/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "gpu-backend/opencl/driver.h"
#include "gpu-backend/opencl/quirks.h"

namespace clutch::gpu {
namespace {

absl::StatusOr<Memory> Wrap(cl_context context, std::span<char> pages) {
  return Memory::Create("clCreateBuffer", Api(context).clCreateBuffer, context,
                        CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, pages.size(), pages.data());
}

// Enqueues a copy of an object's first half to its second.
using CopyHalf = absl::FunctionRef<cl_int(cl_mem memory, size_t half)>;

// Twice, since a driver with a copy of its own still reads the pages the first time.
bool CopiesInPlace(const absl::StatusOr<Memory>& memory, const Queue& queue, std::span<char> pages,
                   CopyHalf copy) {
  if (!memory.ok()) return false;
  const size_t half = pages.size() / 2;
  for (const char value : {'a', 'b'}) {
    std::ranges::fill(pages.first(half), value);
    if (copy(memory->get(), half) != CL_SUCCESS ||
        queue.api().clFinish(queue.get()) != CL_SUCCESS ||
        !std::ranges::equal(pages.first(half), pages.subspan(half, half))) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<Kernel> BuildKernel(cl_context context, const char* name, const char* source) {
  const cl_icd_dispatch& api = Api(context);
  const absl::StatusOr<Program> program = Program::Create(
      "clCreateProgramWithSource", api.clCreateProgramWithSource, context, 1, &source, nullptr);
  if (!program.ok()) return program.status();
  const cl_int code = api.clBuildProgram(program->get(), 0, nullptr, "", nullptr, nullptr);
  if (code != CL_SUCCESS) return Check(code, "clBuildProgram");
  return Kernel::Create("clCreateKernel", api.clCreateKernel, program->get(), name);
}

absl::StatusOr<Context> CreateContext(std::span<const cl_device_id> devices,
                                      std::vector<cl_context_properties> properties) {
  properties.insert(properties.end(),
                    {CL_CONTEXT_PLATFORM,
                     reinterpret_cast<cl_context_properties>(PlatformOf(devices.front())), 0});
  return Context::Create("clCreateContext", Api(devices.front()).clCreateContext, properties.data(),
                         devices.size(), devices.data(), nullptr, nullptr);
}

absl::StatusOr<Queue> CreateQueue(cl_context context, cl_device_id device,
                                  cl_command_queue_properties flags) {
  return Queue::Create("clCreateCommandQueue", Api(context).clCreateCommandQueue, context, device,
                       flags);
}

HostPointers TryHostPointers(cl_device_id device) {
  const HostPointers unshared =
      QuirksOf(device).copies_unshared_pages ? HostPointers::kCopied : HostPointers::kPinned;
  constexpr size_t kBytes = 64 << 10;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return unshared;
  const absl::Cleanup unmap = [pages] { munmap(pages, kBytes); };
  const absl::StatusOr<Context> context = CreateContext({&device, 1});
  if (!context.ok()) return unshared;
  const absl::StatusOr<Queue> queue = CreateQueue(context->get(), device);
  if (!queue.ok()) return unshared;
  const cl_icd_dispatch& api = queue->api();
  const std::span all(static_cast<char*>(pages), kBytes);
  const auto holds = [&](CopyHalf copy) {
    return std::ranges::all_of(std::array{all.first(kBytes / 2), all.subspan(kBytes / 2 + 16, 256)},
                               [&](std::span<char> part) {
                                 return CopiesInPlace(Wrap(context->get(), part), *queue, part,
                                                      copy);
                               });
  };
  const bool copies_do = holds([&](cl_mem buffer, size_t half) {
    return api.clEnqueueCopyBuffer(queue->get(), buffer, buffer, 0, half, half, 0, nullptr,
                                   nullptr);
  });
  if (!copies_do) return unshared;
  if (IsCpu(device)) return HostPointers::kInPlace;
  // A GPU's driver may do a copy on the host, and still give kernels memory of their own.
  const absl::StatusOr<Kernel> kernel =
      BuildKernel(context->get(), "copy",
                  "kernel void copy(global uint* a) { a[get_global_size(0) + get_global_id(0)] = "
                  "a[get_global_id(0)]; }");
  const bool kernels_do =
      kernel.ok() && holds([&](cl_mem buffer, size_t half) {
        const size_t words = half / sizeof(cl_uint);
        const cl_int code = api.clSetKernelArg(kernel->get(), 0, sizeof(cl_mem), &buffer);
        return code != CL_SUCCESS
                   ? code
                   : api.clEnqueueNDRangeKernel(queue->get(), kernel->get(), 1, nullptr, &words,
                                                nullptr, 0, nullptr, nullptr);
      });
  return kernels_do ? HostPointers::kInPlace : HostPointers::kCopied;
}

bool TryImagesInPlace(cl_device_id device) {
  const cl_icd_dispatch& api = Api(device);
  if (!QueryValue<cl_bool>(api.clGetDeviceInfo, device, CL_DEVICE_IMAGE_SUPPORT)) return false;
  constexpr size_t kWidth = 5;
  constexpr size_t kRowBytes = kWidth * 4;
  alignas(64) char page[4 + 2 * kRowBytes];
  const std::span<char> rows = std::span(page).subspan(4);
  const absl::StatusOr<Context> context = CreateContext({&device, 1});
  if (!context.ok()) return false;
  const absl::StatusOr<Queue> queue = CreateQueue(context->get(), device);
  if (!queue.ok()) return false;
  const cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  const cl_image_desc shape = {
      .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = kWidth, .image_height = 2};
  return CopiesInPlace(
      Memory::Create("clCreateImage", api.clCreateImage, context->get(),
                     CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, &format, &shape, rows.data()),
      *queue, rows, [&](cl_mem image, size_t) {
        const size_t first[] = {0, 0, 0}, second[] = {0, 1, 0}, row[] = {kWidth, 1, 1};
        return api.clEnqueueCopyImage(queue->get(), image, image, first, second, row, 0, nullptr,
                                      nullptr);
      });
}

absl::StatusOr<Pin> Pin::Create(cl_context context, std::shared_ptr<Queue> queue,
                                std::span<char> pages) {
  absl::StatusOr<Memory> buffer = Wrap(context, pages);
  if (!buffer.ok()) return buffer.status();
  cl_int code = CL_SUCCESS;
  void* mapped = queue->api().clEnqueueMapBuffer(queue->get(), buffer->get(), CL_TRUE, CL_MAP_READ,
                                                 0, pages.size(), 0, nullptr, nullptr, &code);
  if (code != CL_SUCCESS) return Check(code, "clEnqueueMapBuffer");
  return Pin(std::move(queue), *std::move(buffer), mapped);
}

Pin::~Pin() {
  if (!queue_) return;
  queue_->api().clEnqueueUnmapMemObject(queue_->get(), buffer_.get(), mapped_, 0, nullptr, nullptr);
  queue_->api().clFinish(queue_->get());
}

}  // namespace clutch::gpu

// Buffers, images, samplers and shared virtual memory.
#include <sys/mman.h>

#include "tests/sim_gpu/entries.h"

namespace clutch::sim {
namespace {

constexpr char kLeftover = '\xCD';

// Which handles exist, and the allocations of shared virtual memory by their addresses.
struct Registry {
  std::mutex mutex;
  std::set<const void*> memories;
  std::set<const void*> samplers;
  std::map<const char*, std::shared_ptr<Allocation>, std::greater<>> svm;
};

Registry& TheRegistry() {
  static Registry& registry = *new Registry;
  return registry;
}

template <typename T>
auto Register(const std::shared_ptr<T>& object, std::set<const void*>& handles) {
  const std::lock_guard lock(TheRegistry().mutex);
  handles.insert(object.get());
  return T::Publish(object);
}

template <typename T>
T* FindIn(const std::set<const void*>& handles, const void* handle) {
  const std::lock_guard lock(TheRegistry().mutex);
  return handles.contains(handle) ? static_cast<T*>(const_cast<void*>(handle)) : nullptr;
}

std::shared_ptr<Allocation> Allocate(size_t size, const void* contents) {
  if (size == 0 || size > TheSettings().memory_bytes) Try(CL_INVALID_BUFFER_SIZE);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) Try(CL_OUT_OF_HOST_MEMORY);
  auto allocation = std::make_shared<Allocation>(size);
  allocation->bytes = static_cast<char*>(pages);
  allocation->owned.reset(allocation->bytes, [size](char* bytes) { munmap(bytes, size); });
  allocation->counted.emplace(ThePlatform().allocations);
  allocation->fresh = contents == nullptr;
  if (contents != nullptr) std::memcpy(pages, contents, size);
  return allocation;
}

std::shared_ptr<Allocation> SvmAt(const char* address) {
  const std::lock_guard lock(TheRegistry().mutex);
  const auto found = TheRegistry().svm.lower_bound(address);
  const bool inside =
      found != TheRegistry().svm.end() && address < found->first + found->second->size;
  return inside ? found->second : nullptr;
}

cl_mem PublishBuffer(const std::shared_ptr<Memory>& buffer) {
  buffer->inner = gpu::Memory(Make(Pocl().clCreateBuffer, buffer->context->inner.get(),
                                   CL_MEM_USE_HOST_PTR, buffer->size, buffer->bytes()));
  return Register(buffer, TheRegistry().memories);
}

cl_mem CreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host) {
  const Habits::HostPointers habit = TheSettings().habits.host_pointers;
  constexpr cl_mem_flags kUsePersistentMemory = 1 << 6;
  if ((flags & kUsePersistentMemory) && !TheSettings().habits.is_rocm) Try(CL_INVALID_VALUE);
  const auto buffer = std::make_shared<Memory>();
  buffer->context = Context::From(context).self;
  buffer->size = size;
  if (flags & CL_MEM_USE_HOST_PTR) buffer->host = static_cast<char*>(host);
  if ((buffer->allocation = SvmAt(buffer->host))) {
    // As on Intel's driver.
    if ((flags & CL_MEM_READ_WRITE) && buffer->allocation->one_way) Try(CL_INVALID_VALUE);
    buffer->offset = buffer->host - buffer->allocation->bytes;
    return PublishBuffer(buffer);
  }
  if (buffer->host != nullptr && habit == Habits::HostPointers::kInPlace) {
    buffer->allocation = std::make_shared<Allocation>(size);
    buffer->allocation->bytes = buffer->host;
  } else {
    buffer->allocation = Allocate(size, host);
  }
  if (buffer->host != nullptr && habit != Habits::HostPointers::kHiddenCopy)
    buffer->allocation->pinned.emplace(ThePlatform().pins);
  return PublishBuffer(buffer);
}

cl_mem CreateSubBuffer(cl_mem handle, cl_mem_flags, cl_buffer_create_type, const void* info) {
  const Memory& parent = Memory::From(handle);
  const auto [origin, size] = *static_cast<const cl_buffer_region*>(info);
  const auto buffer = std::make_shared<Memory>();
  buffer->context = parent.context;
  buffer->allocation = parent.allocation;
  buffer->offset = parent.offset + origin;
  buffer->size = size;
  if (parent.host != nullptr) buffer->host = parent.host + origin;
  if (TheSettings().habits.crashes_on_overlapping_sub_buffers) {
    const std::lock_guard lock(parent.allocation->mutex);
    for (const auto& [start, length] : parent.allocation->sub_buffers) {
      if (start < buffer->offset + size && buffer->offset < start + length)
        Crash("overlapping sub-buffers are held at once");
    }
    parent.allocation->sub_buffers.emplace(buffer->offset, size);
    buffer->is_sub_buffer = true;
  }
  return PublishBuffer(buffer);
}

void ReleaseMemory(cl_mem handle) {
  const Memory& memory = Memory::From(handle);
  if (memory.is_sub_buffer && memory.references == 1) {
    const std::lock_guard lock(memory.allocation->mutex);
    memory.allocation->sub_buffers.extract({memory.offset, memory.size});
  }
  Memory::Release(handle);
}

cl_mem CreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                   const cl_image_desc* description, void* host) {
  const auto image = std::make_shared<Memory>();
  image->context = Context::From(context).self;
  cl_image_desc shape = *description;
  const auto create = [&](cl_mem_flags storage, void* bytes) {
    return gpu::Memory(Make(Pocl().clCreateImage, image->context->inner.get(),
                            (flags & ~(CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR)) | storage,
                            format, &shape, bytes));
  };
  if (shape.buffer != nullptr) {
    const Memory& parent = Memory::From(shape.buffer);
    image->allocation = parent.allocation;
    shape.buffer = parent.inner.get();
    image->inner = create(0, nullptr);
  } else {
    const auto size =
        gpu::QueryValue<size_t>(Pocl().clGetMemObjectInfo, create(0, nullptr).get(), CL_MEM_SIZE);
    image->allocation = Allocate(size, nullptr);
    image->inner = host != nullptr ? create(CL_MEM_COPY_HOST_PTR, host)
                                   : create(CL_MEM_USE_HOST_PTR, image->bytes());
    image->allocation->fresh = host == nullptr;
  }
  return Register(image, TheRegistry().memories);
}

cl_mem CreateImage2D(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                     size_t width, size_t height, size_t pitch, void* host) {
  const cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, width, height, 0, 0, pitch};
  return CreateImage(context, flags, format, &shape, host);
}

void GetImageInfo(cl_mem image, cl_uint name, size_t capacity, void* value, size_t* size) {
  Try(Pocl().clGetImageInfo(Memory::From(image).inner.get(), name, capacity, value, size));
}

void GetImageFormats(cl_context context, cl_mem_flags flags, cl_mem_object_type type,
                     cl_uint capacity, cl_image_format* formats, cl_uint* count) {
  Try(Pocl().clGetSupportedImageFormats(Context::From(context).inner.get(), flags, type, capacity,
                                        formats, count));
}

cl_sampler CreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode addressing,
                         cl_filter_mode filter) {
  const auto sampler = std::make_shared<Sampler>();
  sampler->inner = gpu::Sampler(Make(Pocl().clCreateSampler, Context::From(context).inner.get(),
                                     normalized, addressing, filter));
  return Register(sampler, TheRegistry().samplers);
}

// Kernels can reach it through any pointer, so it is resident from the start.
void* AllocateSvm(cl_context context, cl_svm_mem_flags flags, size_t size) {
  if (!TheSettings().habits.has_svm || (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER))
    Try(CL_INVALID_OPERATION);
  const std::shared_ptr<Allocation> allocation = Allocate(size, nullptr);
  allocation->one_way = flags & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
  allocation->Reside(Device::From(Context::From(context).devices.front()));
  const std::lock_guard lock(TheRegistry().mutex);
  return (TheRegistry().svm[allocation->bytes] = allocation)->bytes;
}

}  // namespace

void Allocation::Reside(Device& device) {
  const std::lock_guard lock(mutex);
  if (owned && !pinned && residence.try_emplace(&device, device.used_bytes, size).second &&
      static_cast<uint64_t>(device.used_bytes) > TheSettings().memory_bytes) {
    residence.erase(&device);
    Try(CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }
  if (std::exchange(fresh, false)) std::memset(bytes, kLeftover, size);
}

Memory::~Memory() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().memories.erase(this);
}

Memory* Memory::Find(const void* handle) { return FindIn<Memory>(TheRegistry().memories, handle); }

Sampler::~Sampler() {
  const std::lock_guard lock(TheRegistry().mutex);
  TheRegistry().samplers.erase(this);
}

Sampler* Sampler::Find(const void* handle) {
  return FindIn<Sampler>(TheRegistry().samplers, handle);
}

void AddMemoryEntries(cl_icd_dispatch& table) {
  SIM_ENTRY(clCreateBuffer, CreateBuffer);
  SIM_ENTRY(clCreateSubBuffer, CreateSubBuffer);
  SIM_ENTRY(clCreateImage, CreateImage);
  SIM_ENTRY(clCreateImage2D, CreateImage2D);
  SIM_ENTRY(clGetImageInfo, GetImageInfo);
  SIM_ENTRY(clGetSupportedImageFormats, GetImageFormats);
  SIM_ENTRY(clRetainMemObject, Memory::Retain);
  SIM_ENTRY(clReleaseMemObject, ReleaseMemory);
  SIM_ENTRY(clCreateSampler, CreateSampler);
  SIM_ENTRY(clRetainSampler, Sampler::Retain);
  SIM_ENTRY(clReleaseSampler, Sampler::Release);
  table.clSVMAlloc = [](cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint) {
    return Entry<AllocateSvm, CallName("clSVMAlloc")>::Call(context, flags, size, nullptr);
  };
  table.clSVMFree = [](cl_context, void* pointer) {
    const std::lock_guard lock(TheRegistry().mutex);
    TheRegistry().svm.erase(static_cast<char*>(pointer));
  };
}

}  // namespace clutch::sim

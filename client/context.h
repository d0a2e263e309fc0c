#pragma once

#include "client/failures.h"
#include "client/order.h"
#include "client/platform.h"
#include "client/region.h"

namespace clutch::client {

class Memory;

class Context : public Object<Context, _cl_context, CL_INVALID_CONTEXT> {
 public:
  // Larger transfers use `bulk_staging`, so that they cannot starve small ones.
  static constexpr size_t kSmallTransferBytes = size_t{64} << 10;
  static constexpr size_t kMaxPooledBufferBytes = size_t{16} << 20;

  // Waits for the driver's verdict.
  static std::shared_ptr<Context> Create(Job& job, std::vector<std::shared_ptr<Device>> members,
                                         std::vector<cl_context_properties> properties,
                                         Failures::Listener listener);
  Context(Job& job, std::vector<std::shared_ptr<Device>> members,
          std::vector<cl_context_properties> properties, Failures::Listener listener);
  ~Context();

  // As Job::Call(), and the context's callback hears why the call was refused.
  wire::Answer Call(wire::Request& request);

  // Refuses a device that is not the context's.
  Device& OwnDevice(cl_device_id handle) const;

  // The largest value among the devices.
  template <typename Value>
  Value Largest(cl_device_info name) const {
    Value largest = 0;
    for (const auto& device : devices) largest = std::max(largest, device->info.Get<Value>(name));
    return largest;
  }

  // Each gives what holds the whole range, if anything does.
  Memory* FindSvm(const void* address, size_t size = 1) const;
  Block FindPinned(const char* address, size_t size) const;

  Job& job;
  const uint64_t id;
  const std::vector<std::shared_ptr<Device>> devices;
  const std::vector<cl_context_properties> properties;
  // All its devices work in place on pages that this process has too.
  const bool shares_memory;
  // They do so at least for USE_HOST_PTR buffers.
  const bool uses_host_pointers;
  const bool cpu_only;
  const cl_ulong max_allocation_bytes;

  Pool buffers;
  Pool small_staging;
  Pool bulk_staging;
  // Regions that the device reaches by DMA, by their address here.
  std::map<const char*, std::weak_ptr<Region>> pinned;
  // The application owns these until clSVMFree.
  std::map<const char*, std::shared_ptr<Memory>> svm;

  Order order;
  Failures failures;

  std::map<std::pair<cl_mem_flags, cl_mem_object_type>, std::vector<cl_image_format>> image_formats;
  std::vector<std::function<void()>> destructor_callbacks;
};

// The base of objects that the worker has too.
class ContextMember {
 public:
  explicit ContextMember(Context& owner) : context(owner.Share()), job(owner.job) {}
  ContextMember(const ContextMember&) = delete;
  ContextMember& operator=(const ContextMember&) = delete;

  const std::shared_ptr<Context> context;
  Job& job;
  // Zero until the worker is told of the object.
  uint64_t id = 0;

  // Takes the id, for a creating request that is sent before the lock is let go.
  template <typename Create>
  Create& Introduce(Create* create) {
    ReleaseInWorker();
    create->set_id(id = job.NewId());
    if constexpr (requires { create->set_context(0); }) create->set_context(context->id);
    return *create;
  }

 protected:
  ~ContextMember() { ReleaseInWorker(); }
  void ReleaseInWorker() {
    if (id != 0) job.SendRelease(std::exchange(id, 0));
  }
};

// Destructor callbacks run newest first.
void PostDestructorCallbacks(std::vector<std::function<void()>>& callbacks);

}  // namespace clutch::client

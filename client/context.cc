#include "client/context.h"

#include <algorithm>

#include "client/memory.h"

namespace clutch::client {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

// The entry with the greatest address that is not above `address`.
template <typename Map>
auto AtOrBelow(const Map& map, const char* address) {
  const auto above = map.upper_bound(address);
  return above == map.begin() ? map.end() : std::prev(above);
}

bool Holds(const char* start, size_t length, const char* address, size_t size) {
  const auto offset = static_cast<size_t>(address - start);
  return offset <= length && size <= length - offset;
}

}  // namespace

std::shared_ptr<Context> Context::Create(Job& job, std::vector<std::shared_ptr<Device>> members,
                                         std::vector<cl_context_properties> properties,
                                         Failures::Listener listener) {
  auto context = std::make_shared<Context>(job, std::move(members), std::move(properties),
                                           std::move(listener));
  wire::Request request;
  wire::CreateContext& create = *request.mutable_create_context();
  create.set_id(context->id);
  for (const auto& device : context->devices) create.add_devices(device->id);
  context->Call(request);
  return context;
}

Context::Context(Job& job, std::vector<std::shared_ptr<Device>> members,
                 std::vector<cl_context_properties> properties, Failures::Listener listener)
    : job(job),
      id(job.NewId()),
      devices(std::move(members)),
      properties(std::move(properties)),
      shares_memory(
          std::ranges::all_of(devices, [](const auto& device) { return device->shares_memory; })),
      uses_host_pointers(std::ranges::all_of(
          devices, [](const auto& device) { return device->uses_host_pointers; })),
      cpu_only(std::ranges::all_of(devices,
                                   [](const std::shared_ptr<Device>& device) {
                                     return device->info.Get<cl_device_type>(CL_DEVICE_TYPE) &
                                            CL_DEVICE_TYPE_CPU;
                                   })),
      max_allocation_bytes(Largest<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
      buffers(job, {64 * kMiB, SIZE_MAX,
                    std::max<size_t>(128, Largest<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8), 0,
                    job.memory_limited()}),
      small_staging(job, {kMiB, 1, 128, cpu_only ? 0 : id}),
      bulk_staging(job, {job.shares_memory() ? 32 * kMiB : 8 * kMiB, 1, 4096, cpu_only ? 0 : id}),
      failures(*this, std::move(listener)) {
  job.contexts.insert(this);
}

Context::~Context() {
  job.contexts.erase(this);
  job.SendRelease(id);
  PostDestructorCallbacks(destructor_callbacks);
}

wire::Answer Context::Call(wire::Request& request) {
  wire::Answer answer = job.TryCall(request);
  if (answer.error() == CL_SUCCESS) return answer;
  if (!answer.cause().empty()) failures.Announce(answer.cause());
  failures.DeliverAnnouncements();
  Refuse(answer.error());
}

Device& Context::OwnDevice(cl_device_id handle) const {
  Device& device = Device::From(handle);
  Require(std::ranges::count(devices, &device, &std::shared_ptr<Device>::get) != 0,
          CL_INVALID_DEVICE);
  return device;
}

Memory* Context::FindSvm(const void* address, size_t size) const {
  const auto* at = static_cast<const char*>(address);
  const auto found = AtOrBelow(svm, at);
  if (found == svm.end() || !Holds(found->first, found->second->size, at, size)) return nullptr;
  return found->second.get();
}

Block Context::FindPinned(const char* address, size_t size) const {
  const auto found = AtOrBelow(pinned, address);
  const auto region = found == pinned.end() ? nullptr : found->second.lock();
  if (!region || !Holds(found->first, region->pages.size(), address, size)) return {};
  return {region, static_cast<size_t>(address - found->first), size};
}

void PostDestructorCallbacks(std::vector<std::function<void()>>& callbacks) {
  for (; !callbacks.empty(); callbacks.pop_back()) PostCallback(std::move(callbacks.back()));
}

}  // namespace clutch::client

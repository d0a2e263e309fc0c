#include "daemon/worker/objects/objects.h"
#include "absl/container/flat_hash_set.h"
#include "proto/transport/staging_area.h"

namespace clutch::worker {

absl::StatusOr<const Device*> Context::FindDevice(uint64_t id) const {
  const auto device = std::ranges::find(devices, id, &Device::id);
  if (device == devices.end()) return absl::InvalidArgumentError("a device is not in its context");
  return device->get();
}

Region::~Region() {
  pin.reset();
  if (staging_offset) StagingArea::Discard({pages.data(), pages.size()}, *staging_offset);
}

absl::StatusOr<std::shared_ptr<Memory>> WithHandle(std::shared_ptr<Memory> memory) {
  if (memory->handle) return memory;
  ASSIGN_OR_RETURN(gpu::Memory handle, memory->MakeHandle());
  return std::make_shared<Memory>(Memory{.storage = memory,

                                         .handle = std::move(handle),

                                         .context = memory->context,
                                         .bytes = memory->bytes,

                                         .clearing = memory->clearing});
}

absl::StatusOr<const gpu::Queue*> Context::UpkeepQueue(cl_device_id device) {
  gpu::Queue& queue = upkeep_queues[device];
  if (!queue) {
    ASSIGN_OR_RETURN(queue, gpu::CreateQueue(handle.get(), device));
  }
  return &queue;
}

std::optional<gpu::Pin> Context::Pin(std::span<char> pages) {
  if (!pinning_queue) {
    auto queue = gpu::CreateQueue(handle.get(), devices.front()->handle);
    if (!queue.ok()) return std::nullopt;
    pinning_queue = std::make_shared<gpu::Queue>(*std::move(queue));
  }
  auto pin = gpu::Pin::Create(handle.get(), pinning_queue, pages);
  return pin.ok() ? std::optional(*std::move(pin)) : std::nullopt;
}

absl::Status SetInDriver(const Kernel& kernel, uint32_t index, size_t size, const void* value) {
  return gpu::Check(kernel.handle.api().clSetKernelArg(kernel.handle.get(), index, size, value),
                    "clSetKernelArg");
}

absl::Status Objects::Claim(uint64_t id) {
  if (id <= last_id_) return absl::InvalidArgumentError(absl::StrCat("the id ", id, " is reused"));
  if (entries_.size() >= kMaxObjects) {
    return absl::ResourceExhaustedError(absl::StrCat("a job can have ", kMaxObjects, " objects"));
  }
  last_id_ = id;
  entries_[id] = {};
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Memory>> Objects::GetMemory(uint64_t id,
                                                           const Context& context) const {
  ASSIGN_OR_RETURN(std::shared_ptr<Memory> memory, Get<Memory>(id));
  if (memory->context.get() == &context) return memory;
  return absl::InvalidArgumentError("a memory object is of another context");
}

std::vector<Memory*> AllMemory(const Objects& objects) {
  std::vector<Memory*> all;
  absl::flat_hash_set<const Memory*> seen;
  objects.ForEach<Memory>([&](uint64_t, Memory& memory) {
    const auto end = std::ssize(all);
    for (Memory* next = &memory; next != nullptr && seen.insert(next).second;
         next = next->parent.get())
      all.insert(all.begin() + end, next);
  });
  return all;
}

absl::Status Objects::Release(uint64_t id) {
  return entries_.erase(id) != 0 ? absl::OkStatus() : Unknown(id);
}

absl::Status Objects::Unknown(uint64_t id) {
  return absl::InvalidArgumentError(
      absl::StrCat("the id ", id, " is unknown or of the wrong type"));
}

}  // namespace clutch::worker

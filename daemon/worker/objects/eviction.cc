#include "daemon/worker/objects/eviction.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "daemon/worker/objects/clearing.h"
#include "daemon/worker/objects/contents.h"
#include "daemon/worker/objects/residence.h"

namespace clutch::worker {
namespace {

using MemorySet = absl::flat_hash_set<const Memory*>;

// Returns the objects whose copies have succeeded, after calling `conclude` for each that was
// tried.
MemorySet CopyAndConclude(std::vector<ContentsCopy> copies, bool to_host,
                          absl::FunctionRef<void(ContentsCopy&)> conclude) {
  CopyContents(copies, to_host);
  MemorySet moved;
  for (ContentsCopy& copy : copies) {
    conclude(copy);
    if (copy.result.ok()) moved.insert(copy.memory);
  }
  return moved;
}

bool IsBrief(const Memory& memory) {
  const auto* buffer = std::get_if<wire::CreateBuffer>(&memory.record);
  return buffer != nullptr && memory.context->quirks.needs_brief_sub_buffers && !memory.is_parent;
}

void RemakeRelatives(const MemorySet& roots, const Objects& objects) {
  for (Memory* memory : AllMemory(objects)) {
    if (!memory->parent || !roots.contains(&memory->root()) || IsBrief(*memory)) continue;
    // Without one, each use tries again.
    if (auto handle = memory->MakeHandle(); handle.ok()) memory->handle = *std::move(handle);
  }
  objects.ForEach<Kernel>([&](uint64_t, Kernel& kernel) {
    for (const auto& [index, bound] : kernel.memories) {
      const std::shared_ptr<Memory> memory = bound.lock();
      if (!memory || !memory->handle || !roots.contains(&memory->root())) continue;
      const absl::Status set = SetInDriver(kernel, index, sizeof(cl_mem), memory->handle.out());
      if (!set.ok()) kernel.refused[index] = set;
    }
  });
}

}  // namespace

std::vector<Memory*> MovableObjects(const Objects& objects, uint64_t device_bit, bool swapped) {
  std::vector<Memory*> found = AllMemory(objects);
  std::erase_if(found, [&](const Memory* memory) {
    return !memory->residence || memory->context->devices.front()->bit != device_bit ||
           memory->residence->state() !=
               (swapped ? Residence::State::kSwapped : Residence::State::kMovable);
  });
  std::ranges::sort(found, std::greater(),
                    [](const Memory* memory) { return memory->residence->bytes(); });
  return found;
}

absl::Status Evict(std::span<Memory* const> roots, const Objects& objects) {
  std::vector<ContentsCopy> copies;
  for (Memory* memory : roots) {
    ContentsCopy& copy = copies.emplace_back(ContentsCopy{memory, AllocateContents(memory->bytes)});
    if (!copy.host) copy.result = absl::ResourceExhaustedError("the host has no memory for it");
  }
  absl::Status first_failure;
  const MemorySet moved = CopyAndConclude(std::move(copies), true, [&](ContentsCopy& copy) {
    Memory& memory = *copy.memory;
    first_failure.Update(copy.result);
    if (copy.result.ok()) memory.swapped = std::move(copy.host);
  });
  const std::vector<Memory*> all = AllMemory(objects);
  for (Memory* memory : all | std::views::reverse) {
    if (!moved.contains(&memory->root())) continue;
    memory->clearing.reset();
    memory->handle = {};
    memory->excess_bytes = 0;
    if (!memory->parent) memory->residence->Set(Residence::State::kSwapped);
  }
  return first_failure;
}

absl::Status Restore(std::span<Memory* const> roots, const Objects& objects) {
  std::vector<ContentsCopy> copies;
  for (Memory* memory : roots) {
    absl::StatusOr<gpu::Memory> handle = memory->MakeHandle();
    copies.push_back({memory, memory->swapped, handle.status()});
    if (handle.ok()) memory->handle = *std::move(handle);
  }
  absl::Status first_failure;
  RemakeRelatives(CopyAndConclude(std::move(copies), false,
                                  [&](const ContentsCopy& copy) {
                                    Memory& memory = *copy.memory;
                                    first_failure.Update(copy.result);
                                    if (!copy.result.ok()) return void(memory.handle = {});
                                    memory.swapped.reset();
                                    memory.residence->Set(Residence::State::kMovable);
                                  }),
                  objects);
  return first_failure;
}

}  // namespace clutch::worker

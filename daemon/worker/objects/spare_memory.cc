#include "daemon/worker/objects/spare_memory.h"

#include "daemon/worker/objects/clearing.h"

namespace clutch::worker {
namespace {

// Other tenants cannot have this part of a device for up to a second.
uint64_t MaxSpareBytes(const Context& context) {
  return std::min(context.memory_bytes / 16, uint64_t{context.cpu_only ? 256U : 2048U} << 20);
}

}  // namespace

std::optional<SpareMemory::Kind> SpareMemory::KindOf(const Memory& memory) {
  const Context* context = memory.context.get();
  // With several devices, an object takes memory only on those that use it.
  if (memory.parent || memory.host != nullptr || context->devices.size() != 1) return std::nullopt;
  constexpr cl_mem_flags kAccess = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
  if (const auto* buffer = std::get_if<wire::CreateBuffer>(&memory.record))
    return Kind{context, {buffer->flags() & kAccess}};
  const auto* image = std::get_if<wire::CreateImage>(&memory.record);
  if (image == nullptr || image->type() == 0) return std::nullopt;
  return Kind{
      context,
      {image->flags() & kAccess, image->type(), image->channel_order(), image->channel_type(),
       image->width(), image->height(), image->depth(), image->array_size()}};
}

void SpareMemory::Keep(Memory& memory) {
  const std::optional<Kind> kind = KindOf(memory);
  if (!kind || memory.swapped || (memory.clearing && !memory.clearing->Ended().ok())) return;
  const uint64_t bytes = memory.bytes + memory.excess_bytes;
  spares_.Put(*kind, bytes,
              {std::move(memory.charge), std::move(memory.residence), memory.context,
               std::move(memory.handle), bytes, memory.pixel_bytes, std::move(memory.clearing)},
              MaxSpareBytes(*memory.context));
  Publish();
}

bool SpareMemory::Reuse(Memory& memory) {
  const std::optional<Kind> kind = KindOf(memory);
  const bool is_image = std::holds_alternative<wire::CreateImage>(memory.record);
  const bool roomy = !daemon_.status().memory_limited &&
                     daemon_.status().memory_bytes < memory.context->memory_bytes / 2;
  const uint64_t largest = is_image ? UINT64_MAX : memory.bytes + (roomy ? memory.bytes / 4 : 0);
  std::optional<Spare> spare = kind ? spares_.Take(*kind, memory.bytes, largest) : std::nullopt;
  if (!spare) {
    // A driver may refuse memory only when it is first used, and then it is too late.
    constexpr uint64_t kLargestPixel = 16;
    const uint64_t needed = memory.bytes * (is_image ? kLargestPixel : 1);
    if (!empty() && (daemon_.status().memory_bytes + needed > memory.context->memory_bytes / 2 ||
                     daemon_.QuotaLeft() < spares_.bytes() + needed))
      DropAll();
    return false;
  }
  Publish();
  memory.charge = std::move(spare->charge);
  memory.residence = std::move(spare->residence);
  memory.handle = std::move(spare->handle);
  memory.clearing = std::move(spare->clearing);
  memory.pixel_bytes = spare->pixel_bytes;
  if (is_image) memory.bytes = spare->bytes;
  memory.excess_bytes = spare->bytes - memory.bytes;
  return true;
}

void SpareMemory::DropExpired() {
  if (empty()) return;
  spares_.DropExpired();
  Publish();
}

void SpareMemory::DropOf(const Context& context) {
  spares_.DropIf([&](const Kind& kind) { return kind.context == &context; });
  Publish();
}

bool SpareMemory::DropAll() {
  if (empty()) return false;
  spares_.DropAll();
  Publish();
  return true;
}

}  // namespace clutch::worker

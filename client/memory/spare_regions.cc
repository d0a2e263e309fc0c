#include "client/memory/spare_regions.h"

#include "client/process/refusal.h"
#include "proto/protocol.h"

namespace clutch::client {

std::shared_ptr<Region> SpareRegions::Take(size_t size) {
  session_.RequireAlive();
  if (auto spare = spares_.Take({}, size, size + size / 4 + kPageBytes)) return *std::move(spare);
  try {
    return Region::Create(session_, size, pin_for_);
  } catch (const Refusal&) {
    // They may be what addresses are short of.
    if (spares_.empty()) throw;
    spares_.DropAll();
    return Region::Create(session_, size, pin_for_);
  }
}

void SpareRegions::TakeBack(std::shared_ptr<Region> region) {
  // A worker may pass its quota only by so much.
  const size_t max_bytes = session_.memory_limited() ? size_t{48} << 20 : size_t{512} << 20;
  const size_t size = region->size;
  if (!session_.lost()) spares_.Put({}, size, std::move(region), max_bytes);
}

}  // namespace clutch::client

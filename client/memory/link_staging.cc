#include "client/memory/link_staging.h"

#include "absl/cleanup/cleanup.h"
#include "client/process/refusal.h"

namespace clutch::client {

Pool& LinkStaging::PoolFor(uint64_t context) {
  pin_for_ = context;
  if (const StagingArea* area = session_.staging_area()) pool_.max_bytes = area->window();
  return pool_;
}

std::shared_ptr<Region> LinkStaging::Take(size_t /*size*/) {
  session_.RequireAlive();
  const StagingArea& area = *session_.staging_area();
  size_t first = 0;
  while (taken_[first]) ++first;
  decltype(taken_) units;
  units.set(first);
  for (size_t next = first + 1; first != 0 && next < area.size() / kUnit && !taken_[next] &&
                                (taken_ | units).count() * kUnit < pool_.max_bytes;
       ++next)
    units.set(next);

  absl::StatusOr<Mapping> pages = area.Map(first * kUnit, units.count() * kUnit);
  Require(pages.ok(), CL_OUT_OF_HOST_MEMORY);
  auto region = std::make_shared<Region>(session_, units.count() * kUnit,
                                         SharedPages(*std::move(pages)), first * kUnit);
  taken_ |= units;
  absl::Cleanup give_up = [&] { TakeBack(region); };
  region->CreateInWorker(pin_for_, (discarded_ & units).any());
  std::move(give_up).Cancel();
  return region;
}

void LinkStaging::TakeBack(std::shared_ptr<Region> region) {
  const size_t offset = *region->staging_offset;
  if (!session_.inherited()) StagingArea::Discard(region->pages.view(), offset);
  for (size_t unit = offset / kUnit; unit < (offset + region->size) / kUnit; ++unit) {
    taken_.reset(unit);
    discarded_[unit] = unit != 0;
  }
}

}  // namespace clutch::client

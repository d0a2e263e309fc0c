// A job's staging over a bulk connection: as much of its staging area as the link can keep busy.
#pragma once

#include <bitset>

#include "client/memory/pool.h"

namespace clutch::client {

class LinkStaging final : RegionSource {
 public:
  static LinkStaging& Of(Session& session) { return session.Attached<LinkStaging>(); }
  explicit LinkStaging(Session& session) : session_(session) {}

  // What it grows by next is pinned for this context, if the id is not zero.
  Pool& PoolFor(uint64_t context);
  // A pin keeps its context alive.
  void Trim() { pool_.Trim(); }

 private:
  static constexpr size_t kUnit = StagingArea::kUnitBytes;

  // Of whatever size the window lacks.
  std::shared_ptr<Region> Take(size_t size) MAY_UNLOCK override;
  void TakeBack(std::shared_ptr<Region> region) override;

  Session& session_;
  Pool pool_{session_, *this, {kUnit, kUnit, kPageBytes}, kUnit};
  uint64_t pin_for_ = 0;
  std::bitset<StagingArea::kMaxBytes / kUnit> taken_;
  // The worker may be about to discard the pages of these.
  std::bitset<StagingArea::kMaxBytes / kUnit> discarded_;
};

}  // namespace clutch::client

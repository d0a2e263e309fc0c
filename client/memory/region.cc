#include "client/memory/region.h"

#include "client/memory/pool.h"
#include "client/process/refusal.h"
#include "proto/protocol.h"

namespace clutch::client {

std::shared_ptr<Region> Region::Create(Session& session, size_t size, uint64_t pin_for) {
  session.RequireAlive();
  size = RoundUp(size, kPageBytes);
  auto region = std::make_shared<Region>(
      session, size,
      session.has_shared_memory() ? SharedPages::Create(session, size) : SharedPages());
  region->CreateInWorker(pin_for);
  return region;
}

void Region::CreateInWorker(uint64_t pin_for, bool settled) {
  wire::Call call;
  wire::CreateRegion& create = *call.mutable_create_region();
  create.set_id(id);
  create.set_size(size);
  create.set_files(pages.key());
  create.set_pin_for(pin_for);
  if (staging_offset) create.set_staging_offset(*staging_offset);
  // A driver may write to pages while it pins them, so nothing is put there before that is over.
  if (settled || (data() != nullptr && pin_for != 0)) {
    session_.Call(call);
  } else {
    session_.Send(call);
  }
}

CopyOnFork& Region::copy_on_fork() {
  return copy_on_fork_ ? *copy_on_fork_ : copy_on_fork_.emplace(SharedRange{pages.view()});
}

Block& Block::operator=(Block other) noexcept {
  std::swap(region_, other.region_);
  std::swap(offset_, other.offset_);
  std::swap(size_, other.size_);
  std::swap(pool_, other.pool_);
  return *this;
}

Block::~Block() {
  if (region_ && pool_ != nullptr) pool_->Free(*region_, offset_, size_);
}

void Block::Describe(wire::Place& place) const {
  place.set_id(region_->id);
  place.set_offset(offset_);
}

}  // namespace clutch::client

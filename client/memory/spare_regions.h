// Keeps released regions for the next that are needed: new shared pages cost ten times a copy to
// touch for the first time, and more to pin.
#pragma once

#include <variant>

#include "client/memory/region.h"
#include "proto/base/spares.h"

namespace clutch::client {

class SpareRegions final : public RegionSource, Session::Observer {
 public:
  // `pin_for` is a context's id, or zero.
  SpareRegions(Session& session, uint64_t pin_for)
      : Observer(session), session_(session), pin_for_(pin_for) {}

  std::shared_ptr<Region> Take(size_t size) MAY_UNLOCK override;
  void TakeBack(std::shared_ptr<Region> region) override;

 private:
  static constexpr size_t kMaxCount = 256;

  // A pin is a buffer of the driver's, which may free it only once running kernels have ended.
  bool MayDrop() const { return pin_for_ == 0 || session_.load().unfinished == 0; }
  void OnTick() override {
    if (MayDrop()) spares_.DropExpired();
  }
  void AfterIdle() override {
    if (MayDrop()) spares_.DropAll();
  }

  Session& session_;
  const uint64_t pin_for_;
  Spares<std::monostate, std::shared_ptr<Region>> spares_{kMaxCount};
};

}  // namespace clutch::client

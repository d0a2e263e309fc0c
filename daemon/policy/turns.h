// Gives a device that switches between processes to one busy job at a time.
//
// Such a driver gives each busy process a slice in turn and pays for every switch, so with few of
// them in it, all are served sooner. Light users go straight in. The others take turns, in the
// order of their tenants' clocks, which run at their use of the device divided by their weights.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/policy/demand.h"

namespace clutch::daemon {

class Turns {
 public:
  // Sets `held`. While they are `outranked` the turn stands still.
  void Review(std::span<Contender* const> jobs, double now, bool outranked);

 private:
  struct Tenant {
    double clock = 0;
    double light_load = 0;
    double seen_at = 0;
  };

  struct Record {
    // These two are valid during a review.
    Contender* job = nullptr;
    Tenant* tenant = nullptr;
    // As of the previous review.
    bool wanted = false;
    bool waited = false;
    bool reported = false;
    uint64_t progress = 0;

    // Its recent use of the device, and how long it has now been at work. Neither counts waiting.
    double load = 0;
    double burst = 0;
    bool heavy = false;
    bool light = false;
    // It gave up its last turn early, and has not gone idle since.
    bool intermittent = false;
    // It has outstayed a turn, or not used one, and done nothing since. Nobody waits for it.
    bool stale = false;
    double last_turn = 0;
    double last_free = 0;
  };

  struct Turn {
    uint64_t job;
    uint64_t progress;
    double start;
    // Since when it has been told to add no more.
    std::optional<double> closed;
  };

  void Account(std::span<Contender* const> jobs, double now, double elapsed);
  void Classify();
  void AdvanceFloor();
  bool IsDue(const Record& record) const;
  Record* Next();
  void Rotate(double now);
  void Hold(double now);

  std::map<uint64_t, Record> records_;
  std::map<std::string, Tenant, std::less<>> tenants_;
  std::optional<Turn> turn_;
  // The slowest clock among those that contend, and the furthest that it has been.
  double slowest_ = 0;
  double floor_ = 0;
  double reviewed_at_ = 0;
};

}  // namespace clutch::daemon

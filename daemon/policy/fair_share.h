// Divides one device's time among the tenants that saturate it, by their weights.
//
// Each such tenant has a clock that runs at its share of the device divided by its weight. One that
// gets ahead of the slowest is paused until that has caught up. A tenant that leaves the device
// idle much of the time neither waits nor makes others wait.
#pragma once

#include <map>
#include <set>
#include <string>

namespace clutch::daemon {

class FairShare {
 public:
  struct Demand {
    double weight = 1;
    bool busy = false;
    // What it got since the last tick, in any unit that is the same for all.
    double usage = 0;
  };
  using Tenants = std::set<std::string, std::less<>>;

  // Returns those that are paused.
  Tenants Tick(const std::map<std::string, Demand>& demands, double seconds);

 private:
  struct Account {
    double busy_fraction = 0;
    double clock = 0;
    bool saturating = false;
    bool paused = false;
  };

  std::map<std::string, Account> accounts_;
};

}  // namespace clutch::daemon

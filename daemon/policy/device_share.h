// Decides which of a device's jobs may add work: first by priority, and then by turns or by weight.
// It reads no clock and touches no job, so that tests can simulate it.
#pragma once

#include "daemon/policy/fair_share.h"
#include "daemon/policy/turns.h"

namespace clutch::daemon {

class DeviceShare {
 public:
  // Gives each job its permit. Returns how long the next review can wait, unless a job asks.
  double Review(std::span<Contender> jobs, double now, bool takes_turns);

 private:
  // The jobs of one priority.
  struct Level {
    void ShareByWeight(std::span<Contender* const> jobs, double now);

    Turns turns;
    FairShare share;
    std::map<std::string, FairShare::Demand> demands;
    FairShare::Tenants paused;
    double ticked_at = 0;
  };

  struct Record {
    double active_at = -1e9;
    double outranked_since = 0;
  };

  // A moment on the device for a job that is starving.
  struct Relief {
    uint64_t job = 0;
    double start = -1e9;
    double used = 0;
  };

  void Relieve(std::span<Contender> jobs, Priority top, double now);

  std::array<Level, kPriorityNames.size()> levels_;
  std::map<uint64_t, Record> records_;
  Relief relief_;
};

}  // namespace clutch::daemon

// Divides one device's memory among its jobs. Like DeviceShare, it reads no clock and touches no
// job.
//
// A job grows freely within an allowance, and asks for more. Where there is no room, the job that
// has been idle for longest moves some of its memory to the host. A job that has just got its
// memory back keeps it for a long turn, unless it goes idle.
//
// Whatever has been moved can come back. To that end a new object is refused unless the host's
// share can hold all that does not fit, and twice the largest object on top, which an exchange
// needs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

namespace clutch::daemon {

struct Occupant {
  // As on the status page.
  struct Ask {
    uint64_t number = 0;
    uint64_t wanted = 0;
    uint64_t least = 0;
    bool for_fixed = false;
    bool driver_refused = false;
  };

  uint64_t total() const { return resident + swapped; }
  uint64_t fixed() const { return resident - movable; }

  uint64_t job = 0;
  uint64_t resident = 0;
  uint64_t movable = 0;
  uint64_t swapped = 0;
  uint64_t largest = 0;
  double active_at = 0;
  // So much will be free in a moment.
  uint64_t releasing = 0;
  Ask ask;

  // What is decided.
  uint64_t allowance = 0;
  std::optional<uint64_t> limit;
  std::string refusal;
};

class DeviceRoom {
 public:
  struct Terms {
    uint64_t capacity = 0;
    // Otherwise its memory is the host's.
    bool discrete = true;
    // What this device's jobs may keep on the host in all, and how much more the host can spare.
    uint64_t swap = 0;
    uint64_t host_spare = 0;
    double shortest_turn = 0;
  };

  void Review(std::span<Occupant> jobs, const Terms& terms, double now);
  // The most that its jobs may come to keep on the host, as of the last review.
  uint64_t commitment() const { return commitment_; }

 private:
  struct Record {
    uint64_t ask = 0;
    double asked_at = 0;
    bool refused = false;
    // Since when it has had room for its ask, and has not used it.
    std::optional<double> granted_at;
    uint64_t resident = 0;
    double turn_ends = 0;
    // Since when it has been told to shrink, and has not.
    std::optional<double> told_at;
    uint64_t resident_when_told = 0;
    int times_stuck = 0;
    double excused_until = 0;
  };
  // The ask for which memory is on the move. All others wait for it.
  struct Move {
    uint64_t job;
    double start;
  };
  class Round;

  std::map<uint64_t, Record> records_;
  std::optional<Move> move_;
  // How much the driver turned out to have, since others use the device too.
  uint64_t ceiling_ = 0;
  double ceiling_until_ = 0;
  uint64_t commitment_ = 0;
};

}  // namespace clutch::daemon

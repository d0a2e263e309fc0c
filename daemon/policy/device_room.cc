#include "daemon/policy/device_room.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/base/units.h"

namespace clutch::daemon {
namespace {

constexpr double kIdleAfter = 0.25;
constexpr double kTurnPerMove = 10;
// For a job's kernels to end so that its memory can move. It doubles each time that they do not.
constexpr double kFirstPatience = 2;
constexpr double kLongestWaitForNew = 60;
constexpr double kLongestWaitForRelease = 2;
// A worker that does not use its room may be stopped. The others then go ahead for a while.
constexpr double kLongestUnusedGrant = 5;
constexpr double kPassedOverFor = 20;
constexpr double kCeilingLasts = 10;

uint64_t Less(uint64_t bytes, uint64_t by) { return bytes - std::min(bytes, by); }

}  // namespace

class DeviceRoom::Round {
 public:
  Round(DeviceRoom& room, std::span<Occupant> jobs, const Terms& terms, double now)
      : room_(room), jobs_(jobs), terms_(terms), now_(now) {
    for (const Occupant& job : jobs) {
      resident_ += job.resident;
      swapped_ += job.swapped;
      fixed_ += job.fixed();
      largest_ = std::max(largest_, job.largest);
    }
    for (const Occupant& job : jobs) Follow(job);
    // Drivers need some for themselves, and small jobs should not find a device filled by one.
    const uint64_t capacity =
        now < room.ceiling_until_ ? std::min(terms.capacity, room.ceiling_) : terms.capacity;
    usable_ = jobs.size() > 1 ? Less(capacity, margin()) : terms.capacity;
    reach_ = jobs.size() > 1 ? std::min(capacity, terms.capacity - margin()) : terms.capacity;
  }

  void Run() {
    std::vector<Occupant*> askers;
    for (Occupant& job : jobs_) {
      job.allowance = job.resident;
      if (job.ask.number != 0 && !RecordOf(job).refused && !IsPassedOver(job))
        askers.push_back(&job);
    }
    std::ranges::sort(askers, {}, [&](const Occupant* job) {
      return std::tuple(!IsMoving(*job), !HasTurn(*job), RecordOf(*job).asked_at);
    });
    if (askers.empty() || !IsMoving(*askers.front())) room_.move_.reset();
    for (Occupant* job : askers) {
      Serve(*job);
      Record& record = RecordOf(*job);
      record.refused = !job->refusal.empty();
      if (job->allowance < job->ask.least) {
        record.granted_at.reset();
      } else if (!record.granted_at) {
        record.granted_at = now_;
      }
    }
    for (Occupant& job : jobs_) {
      if (!job.limit) RecordOf(job).told_at.reset();
    }
    if (!someone_waits_ && swapped_ == 0) Distribute();
    room_.commitment_ = std::max(swapped_, Commitment(0, 0));
  }

 private:
  Record& RecordOf(const Occupant& job) const { return room_.records_[job.job]; }
  uint64_t margin() const { return terms_.capacity / 32; }
  uint64_t taken() const { return resident_ + granted_; }
  bool IsMoving(const Occupant& job) const { return room_.move_ && room_.move_->job == job.job; }
  void StartMove(const Occupant& job) {
    if (!room_.move_) room_.move_ = {job.job, now_};
  }
  bool IsPassedOver(const Occupant& job) const {
    return now_ - RecordOf(job).granted_at.value_or(now_) > kLongestUnusedGrant;
  }
  bool HasTurn(const Occupant& job) const {
    return now_ < RecordOf(job).turn_ends && now_ - job.active_at < kIdleAfter;
  }

  void Follow(const Occupant& job) {
    Record& record = RecordOf(job);
    if (record.told_at && job.resident >= record.resident_when_told) {
      const double patience = std::ldexp(kFirstPatience, record.times_stuck);
      if (now_ - *record.told_at > patience) {
        ++record.times_stuck;
        record.excused_until = now_ + kFirstPatience;
      }
    } else if (std::exchange(record.told_at, std::nullopt)) {
      record.times_stuck = 0;
    }
    if (std::exchange(record.resident, job.resident) != job.resident ||
        record.ask != job.ask.number ||
        now_ - record.granted_at.value_or(now_) > kLongestUnusedGrant + kPassedOverFor)
      record.granted_at.reset();
    if (std::exchange(record.ask, job.ask.number) == job.ask.number) return;
    if (const std::optional<Move> move = room_.move_; move && move->job == job.job) {
      // A job that grows during its turn does not make that longer.
      if (now_ >= record.turn_ends)
        record.turn_ends =
            now_ + std::max(terms_.shortest_turn, kTurnPerMove * (now_ - move->start));
      room_.move_.reset();
    }
    record.asked_at = now_;
    record.refused = false;
    if (job.ask.number == 0 || !job.ask.driver_refused) return;
    room_.ceiling_ = resident_;
    room_.ceiling_until_ = now_ + kCeilingLasts;
  }

  uint64_t Commitment(uint64_t more, uint64_t largest) const {
    const uint64_t beyond = Less(taken() + swapped_ + more, usable_);
    return beyond == 0 || !terms_.discrete ? 0 : beyond + 2 * std::max(largest_, largest);
  }

  // Whether the job would fit, once all that can go has gone.
  bool CouldFit(const Occupant& job, uint64_t more) const {
    return job.total() + more + fixed_ - job.fixed() <= reach_;
  }

  // Why a new object cannot have room by moving others. Empty if it can.
  std::string Obstacle(const Occupant& job, uint64_t bytes) const {
    const auto strands = [&](const Occupant& other) {
      return &other != &job && other.swapped != 0 && !CouldFit(other, bytes);
    };
    if (!CouldFit(job, bytes) || (job.ask.for_fixed && std::ranges::any_of(jobs_, strands)))
      return terms_.discrete && resident_ > job.resident
                 ? "what others hold there cannot make way"
                 : "this job holds " + FormatSize(job.resident);
    const uint64_t needed = Commitment(bytes, job.ask.for_fixed ? 0 : bytes);
    if (needed > terms_.swap) {
      return absl::StrCat("moving other jobs' memory to the host would take up to ",
                          FormatSize(needed), ", and the daemon's swap setting leaves ",
                          FormatSize(terms_.swap));
    }
    return Less(needed, swapped_) > terms_.host_spare
               ? "the host has too little memory to take other jobs'"
               : "";
  }

  void Grant(Occupant& job, uint64_t bytes) {
    job.allowance = job.resident + bytes;
    granted_ += bytes;
  }

  void Serve(Occupant& job) {
    const uint64_t wanted = Less(job.ask.wanted, job.resident);
    const uint64_t least = std::min(wanted, Less(job.ask.least, job.resident));
    const bool returns = job.swapped != 0;
    if (wanted == 0) return;
    if (room_.move_ && !IsMoving(job)) return void(someone_waits_ = true);
    // A small job runs even where the host is down to its reserve.
    if (!terms_.discrete && granted_ + wanted > terms_.host_spare && job.ask.wanted > margin())
      return Refuse(job, absl::StrCat("the host has only ", FormatSize(terms_.host_spare),
                                      " of memory to spare"));
    const bool fits = taken() + wanted <= usable_;
    const std::string obstacle = returns || (fits && swapped_ == 0) ? "" : Obstacle(job, wanted);
    if (!obstacle.empty()) return LastResort(job, wanted, obstacle);
    if (fits) {
      if (returns) StartMove(job);
      return Grant(job, wanted);
    }
    if (std::exchange(someone_waits_, true) && !HasTurn(job)) return;
    MakeRoom(job, wanted, least);
  }

  void MakeRoom(Occupant& job, uint64_t wanted, uint64_t least) {
    const Record& record = RecordOf(job);
    const bool returns = job.swapped != 0;
    Occupant* victim = nullptr;
    uint64_t movable_now = 0;
    bool later = false;
    bool after_a_turn = false;
    for (Occupant& other : jobs_) {
      if (&other == &job || other.movable == 0 || !CouldFit(other, job.ask.for_fixed ? wanted : 0))
        continue;
      // It has just been given room, and gets to use it.
      if (other.allowance > other.resident) {
        later = true;
        continue;
      }
      const bool has_turn = HasTurn(other);
      after_a_turn |= has_turn;
      if (has_turn || now_ < RecordOf(other).excused_until) {
        later = true;
        continue;
      }
      movable_now += other.movable;
      // One that does not get out of the way is tried last.
      const auto order = [&](const Occupant& one) {
        return std::pair(RecordOf(one).times_stuck, one.active_at);
      };
      if (victim == nullptr || order(other) < order(*victim)) victim = &other;
    }
    if (!returns && !after_a_turn && now_ - record.asked_at > kLongestWaitForNew)
      return Refuse(job, Full("the jobs that hold it do not stop"));
    const uint64_t lacking = taken() + wanted - usable_;
    if (later && movable_now < lacking) return room_.move_.reset();
    if (victim == nullptr) return LastResort(job, least, "what others hold there cannot make way");

    StartMove(job);
    if (taken() + least <= usable_) Grant(job, usable_ - taken());
    // A worker moves whole objects, and much at once is cheaper.
    const uint64_t host_room = Less(terms_.host_spare, victim->largest);
    const uint64_t room = std::min(Less(terms_.swap, swapped_ + victim->largest), host_room);
    const uint64_t essential = job.allowance > job.resident ? 0 : taken() + least - usable_;
    const uint64_t bytes =
        std::max(std::min(std::max(lacking, returns ? 0 : margin() / 2), room), essential);
    if (bytes > host_room) return room_.move_.reset();
    if (bytes == 0) return;
    victim->limit = victim->resident - std::min(bytes, victim->movable);
    victim->allowance = *victim->limit;
    if (Record& told = RecordOf(*victim); !told.told_at) {
      told.told_at = now_;
      told.resident_when_told = victim->resident;
    }
  }

  // The margin is only a guess, so the driver gets the last word on it.
  void LastResort(Occupant& job, uint64_t bytes, const std::string& obstacle) {
    const bool may_take_margin =
        terms_.discrete ? job.swapped != 0 || swapped_ == 0 : job.resident + bytes <= margin();
    if (may_take_margin && !job.ask.driver_refused && taken() + bytes <= terms_.capacity)
      return Grant(job, bytes);
    Refuse(job, Full(obstacle));
  }

  std::string Full(const std::string& obstacle) const {
    return absl::StrCat("jobs hold ", FormatSize(resident_), " of its ",
                        FormatSize(terms_.capacity), ", and ", obstacle);
  }

  void Refuse(Occupant& job, const std::string& cause) {
    uint64_t released = 0;
    for (const Occupant& other : jobs_) released += &other != &job ? other.releasing : 0;
    if (now_ - RecordOf(job).asked_at < kLongestWaitForRelease && released != 0 &&
        taken() + Less(job.ask.wanted, job.resident) <= usable_ + released) {
      someone_waits_ = true;
    } else {
      job.refusal = cause;
    }
  }

  void Distribute() {
    uint64_t free = Less(usable_, taken());
    if (!terms_.discrete) free = std::min(free, Less(terms_.host_spare, granted_));
    for (Occupant& job : jobs_) job.allowance += free / (2 * jobs_.size());
    if (terms_.discrete && jobs_.size() == 1) jobs_.front().allowance = UINT64_MAX;
  }

  DeviceRoom& room_;
  const std::span<Occupant> jobs_;
  const Terms& terms_;
  const double now_;
  // Over all jobs.
  uint64_t resident_ = 0;
  uint64_t swapped_ = 0;
  uint64_t fixed_ = 0;
  uint64_t largest_ = 0;
  uint64_t usable_ = 0;
  // The most that one job can count on.
  uint64_t reach_ = 0;
  uint64_t granted_ = 0;
  bool someone_waits_ = false;
};

void DeviceRoom::Review(std::span<Occupant> jobs, const Terms& terms, double now) {
  std::map<uint64_t, Record> known = std::exchange(records_, {});
  for (const Occupant& job : jobs) records_.insert(known.extract(job.job));
  Round(*this, jobs, terms, now).Run();
}

}  // namespace clutch::daemon

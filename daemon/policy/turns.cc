#include "daemon/policy/turns.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace clutch::daemon {
namespace {

// A turn, and the longest wait for its commands to end. Together they stay under 0.1 s.
constexpr double kSlice = 0.015;
constexpr double kLongestDrain = 0.07;
// Both, before an intermittent job. It would otherwise wait out a long kernel after each pause.
constexpr double kBriefWait = 0.002;

constexpr double kLoadMemory = 0.1;
constexpr double kHeavyAbove = 0.45;
constexpr double kLightBelow = 0.3;
constexpr double kRestingBelow = 0.1;
// Of a tenant's light jobs together; and of all of them, for the holder to pause for them.
constexpr double kMaxLightLoad = 0.5;
// Before that many, nothing is known of how long a job's kernels take.
constexpr uint64_t kLaunchesToBeLight = 4;

// How much of the device a tenant that had no work may catch up on.
constexpr double kCredit = 0.05;
// A kernel in the driver may be waiting for one that is held back.
constexpr double kLongestHoldWhileComputing = 1;

}  // namespace

void Turns::Review(std::span<Contender* const> jobs, double now, bool outranked) {
  const double elapsed = now - std::exchange(reviewed_at_, now);
  Account(jobs, now, elapsed);
  if (turn_ && outranked) {
    turn_->start += elapsed;
  } else if (turn_) {
    // Nobody else could have used the gaps in a turn.
    double unused = elapsed;
    for (const Contender* job : jobs) unused -= job->used;
    const Record& holder = records_.at(turn_->job);
    holder.tenant->clock += std::max(unused, 0.0) / holder.job->weight;
  }
  Classify();
  AdvanceFloor();
  if (!outranked) Rotate(now);
  Hold(now);
  for (Record& record : records_ | std::views::values) {
    const Contender& job = *record.job;
    record.wanted = job.wants;
    record.waited = job.wants && !job.computes && (job.permit.held || outranked);
    record.reported = job.permit.reports;
  }
}

void Turns::Account(std::span<Contender* const> jobs, double now, double elapsed) {
  for (Record& record : records_ | std::views::values) record.job = nullptr;
  const auto computing = static_cast<double>(std::ranges::count(jobs, true, &Demand::computes));
  for (Contender* job : jobs) {
    auto tenant = tenants_.find(job->tenant);
    if (tenant == tenants_.end()) tenant = tenants_.emplace(job->tenant, Tenant{floor_}).first;
    Record& record = records_[job->job];
    record.job = job;
    record.tenant = &tenant->second;
    record.tenant->seen_at = now;
    record.tenant->light_load = 0;
    // Others wait for the clock of a stale job that computes, so that must run whatever it claims.
    const double used =
        record.stale && job->computes ? std::max(job->used, elapsed / computing) : job->used;
    record.tenant->clock =
        std::max(record.tenant->clock + used / job->weight, floor_ - kCredit / job->weight);
    if (std::exchange(record.progress, job->progress) != job->progress) record.stale = false;
    if (record.waited || elapsed <= 0) continue;
    const double load = record.reported ? record.wanted : job->used / elapsed;
    record.load += (load - record.load) * -std::expm1(-elapsed / kLoadMemory);
    record.burst = record.wanted ? record.burst + load * elapsed : 0;
  }
  std::erase_if(records_, [](const auto& entry) { return entry.second.job == nullptr; });
  std::erase_if(tenants_, [&](const auto& entry) { return entry.second.seen_at != now; });
  if (turn_ && !records_.contains(turn_->job)) turn_.reset();
}

void Turns::Classify() {
  for (auto& [id, record] : records_) {
    if (!record.job->wants) record.burst = 0;
    record.heavy = record.load > (record.heavy ? kLightBelow : kHeavyAbove);
    if (!record.job->wants && record.load < kRestingBelow) record.intermittent = false;
    record.light = !record.heavy && record.burst < kSlice && !(turn_ && turn_->job == id) &&
                   record.job->launches >= kLaunchesToBeLight &&
                   record.tenant->light_load + record.load < kMaxLightLoad;
    if (record.light) record.tenant->light_load += record.load;
  }
}

void Turns::AdvanceFloor() {
  slowest_ = INFINITY;
  for (const Record& record : records_ | std::views::values) {
    if (record.job->wants && !record.light && (!record.stale || record.job->computes))
      slowest_ = std::min(slowest_, record.tenant->clock);
  }
  if (std::isfinite(slowest_)) floor_ = std::max(floor_, slowest_);
}

bool Turns::IsDue(const Record& record) const {
  return record.tenant->clock <= slowest_ + kSlice / record.job->weight;
}

Turns::Record* Turns::Next() {
  Record* next = nullptr;
  const auto order = [](const Record& record) {
    return std::pair(record.tenant->clock, record.last_turn);
  };
  for (Record& record : records_ | std::views::values) {
    if (record.job->wants && !record.light && !record.stale && IsDue(record) &&
        (next == nullptr || order(record) < order(*next)))
      next = &record;
  }
  return next;
}

void Turns::Rotate(double now) {
  Record* next = Next();
  if (turn_) {
    Record& holder = records_.at(turn_->job);
    const bool brief = next != nullptr && next->intermittent;
    if (!holder.job->wants) {
      holder.intermittent |= !turn_->closed;
    } else {
      if (now - turn_->start >= kSlice) holder.intermittent = false;
      if (next == &holder && !turn_->closed) return;
      if (!turn_->closed && now - turn_->start < (brief ? kBriefWait : kSlice)) return;
      if (!turn_->closed) turn_->closed = now;
      if (holder.job->computes && now - *turn_->closed < (brief ? kBriefWait : kLongestDrain))
        return;
      holder.stale = holder.job->computes || holder.progress == turn_->progress;
    }
    turn_.reset();
    AdvanceFloor();
    next = Next();
  }
  if (next == nullptr) return;
  next->last_turn = now;
  turn_ = {next->job->job, next->progress, now};
}

void Turns::Hold(double now) {
  bool contended = false;
  bool light_user = false;
  double light_load = 0;
  for (const Record& record : records_ | std::views::values) {
    contended |= record.job->wants && !record.stale;
    light_user |= record.job->wants && record.light;
    if (record.light) light_load += record.load;
  }
  for (auto& [id, record] : records_) {
    bool& held = record.job->permit.held;
    if (turn_ && turn_->job == id) {
      held = turn_->closed || (light_user && light_load < kMaxLightLoad);
    } else if (record.stale) {
      held = !IsDue(record);
    } else {
      held = !record.light && (contended || record.job->launches < kLaunchesToBeLight);
    }
    if (!held || !record.job->computes) record.last_free = now;
    if (now - record.last_free > kLongestHoldWhileComputing) held = false;
  }
}

}  // namespace clutch::daemon

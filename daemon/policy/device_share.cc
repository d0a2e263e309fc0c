#include "daemon/policy/device_share.h"

#include <algorithm>
#include <utility>

namespace clutch::daemon {
namespace {

// How often a review is due: while a job waits for its turn, while several work, and otherwise.
constexpr double kTurnPeriod = 0.002;
constexpr double kSharePeriod = 0.01;
constexpr double kQuietPeriod = 0.1;

// Lower priorities that have waited this long get a twentieth of the device between them.
constexpr double kStarvingAfter = 1;
constexpr double kReliefTime = 0.01;
constexpr double kPausePerRelief = 20;
constexpr double kLongestPause = 60;

}  // namespace

double DeviceShare::Review(std::span<Contender> jobs, double now, bool takes_turns) {
  std::array<std::vector<Contender*>, kPriorityNames.size()> by_level;
  Priority top = Priority::kLow;
  bool mixed = false;
  int active = 0;
  std::map<uint64_t, Record> known = std::exchange(records_, {});
  for (Contender& job : jobs) {
    auto entry = known.extract(job.job);
    Record& record = entry ? records_.insert(std::move(entry)).position->second
                           : records_[job.job] = {.outranked_since = now};
    if (job.wants || job.used > 0) record.active_at = now;
    active += now - record.active_at < kQuietPeriod;
    by_level[std::to_underlying(job.priority)].push_back(&job);
    if (job.wants) top = std::max(top, job.priority);
    mixed |= job.priority != jobs.front().priority;
  }
  const bool shared = jobs.size() > 1;
  for (Contender& job : jobs) {
    // The only one at work need say nothing until another does.
    const bool alone = active == 1 && now - records_.at(job.job).active_at < kQuietPeriod;
    job.permit = {.paced = shared, .reports = shared && (takes_turns || mixed) && !alone};
  }
  for (size_t level = 0; level < levels_.size(); ++level) {
    if (takes_turns) {
      levels_[level].turns.Review(by_level[level], now, static_cast<Priority>(level) < top);
    } else {
      levels_[level].ShareByWeight(by_level[level], now);
    }
  }
  for (Contender& job : jobs) job.permit.held = shared && (job.permit.held || job.priority < top);
  Relieve(jobs, top, now);

  if (takes_turns && std::ranges::count(jobs, true, &Demand::wants) > 1) return kTurnPeriod;
  const auto waits = [](const Contender& job) { return job.wants && job.permit.held; };
  return active > 1 || std::ranges::any_of(jobs, waits) ? kSharePeriod : kQuietPeriod;
}

void DeviceShare::Level::ShareByWeight(std::span<Contender* const> jobs, double now) {
  for (const Contender* job : jobs) {
    FairShare::Demand& demand = demands[std::string(job->tenant)];
    demand.weight = job->weight;
    demand.usage += job->used;
  }
  // It samples who is busy, which must not depend on when jobs ask for a review.
  if (now - ticked_at >= kSharePeriod * 0.9) {
    for (const Contender* job : jobs) demands[std::string(job->tenant)].busy |= job->wants;
    paused = share.Tick(std::exchange(demands, {}), now - std::exchange(ticked_at, now));
  }
  for (Contender* job : jobs) job->permit.held = paused.contains(job->tenant);
}

void DeviceShare::Relieve(std::span<Contender> jobs, Priority top, double now) {
  const Contender* starving = nullptr;
  double longest = kStarvingAfter;
  for (const Contender& job : jobs) {
    double& since = records_.at(job.job).outranked_since;
    if (!job.wants || job.priority >= top) since = now;
    if (job.job == relief_.job && job.priority < top) relief_.used += job.used;
    if (now - since >= longest) {
      longest = now - since;
      starving = &job;
    }
  }
  const double pause =
      std::min(kPausePerRelief * std::max(relief_.used, kReliefTime), kLongestPause);
  if (starving != nullptr && now - relief_.start >= pause) {
    relief_ = {starving->job, now};
    records_.at(starving->job).outranked_since = now;
  }
  for (Contender& job : jobs) {
    if (job.job == relief_.job && now - relief_.start < kReliefTime) job.permit.held = false;
  }
}

}  // namespace clutch::daemon

#include "daemon/policy/fair_share.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace clutch::daemon {
namespace {

constexpr double kMemorySeconds = 0.1;
constexpr double kSaturatingAbove = 0.7;
constexpr double kIdleBelow = 0.5;
// How far the lightest tenant may get ahead.
constexpr double kSlackSeconds = 0.01;
// A late tick is not charged in full, which bounds the pause that follows it.
constexpr double kLongestTickSeconds = 0.03;

}  // namespace

FairShare::Tenants FairShare::Tick(const std::map<std::string, Demand>& demands, double seconds) {
  seconds = std::min(seconds, kLongestTickSeconds);
  std::erase_if(accounts_, [&](const auto& entry) { return !demands.contains(entry.first); });
  std::vector<std::pair<Account*, const Demand*>> rivals;
  double total_usage = 0;
  double lightest = INFINITY;
  for (const auto& [tenant, demand] : demands) {
    Account& account = accounts_[tenant];
    const double busy = demand.busy || account.paused ? 1 : 0;
    account.busy_fraction +=
        (busy - account.busy_fraction) * std::min(1.0, seconds / kMemorySeconds);
    account.saturating =
        account.busy_fraction > (account.saturating ? kIdleBelow : kSaturatingAbove);
    if (!account.saturating) {
      account = {account.busy_fraction};
      continue;
    }
    rivals.emplace_back(&account, &demand);
    total_usage += demand.usage;
    lightest = std::min(lightest, demand.weight);
  }

  double slowest = INFINITY;
  for (const auto& [account, demand] : rivals) {
    // Where nobody shows any use, those that were free to run are charged alike.
    const double share = total_usage > 0 ? demand->usage / total_usage : account->paused ? 0 : 1;
    account->clock += seconds * share * lightest / demand->weight;
    slowest = std::min(slowest, account->clock);
  }
  for (const auto& [account, demand] : rivals) {
    // Clocks count from the slowest, where a newcomer also starts.
    account->clock -= slowest;
    account->paused = account->clock > kSlackSeconds;
  }

  Tenants paused;
  for (const auto& [tenant, account] : accounts_) {
    if (account.paused) paused.insert(tenant);
  }
  return paused;
}

}  // namespace clutch::daemon

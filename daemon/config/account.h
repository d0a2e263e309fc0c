// Whose quotas a job runs under: its tenant's and, in a pod, also its container's share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/config/handover.pb.h"

namespace clutch::daemon {

struct Account {
  // No tenant's name has a zero byte.
  std::string key() const { return share ? tenant + '\0' + share->id() : tenant; }
  std::string pod() const { return share ? share->pod() : ""; }
  // This one, and its tenant's if that is another. Memory counts in each.
  std::vector<Account> Payers() const;
  bool PaysFor(const Account& other) const {
    return tenant == other.tenant && (!share || (other.share && share->id() == other.share->id()));
  }
  // A pod sees only itself.
  bool Sees(const std::string& other_tenant, const std::string& other_pod) const {
    return tenant == other_tenant && (!share || share->pod() == other_pod);
  }
  std::string kind() const { return share ? "pod" : "tenant"; }

  std::string tenant;
  std::optional<wire::PodShare> share;
};

}  // namespace clutch::daemon

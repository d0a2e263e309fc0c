// The daemon's settings. docs/configuration.md describes each.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace clutch::daemon {

enum class Priority { kLow, kNormal, kHigh };
inline constexpr std::array<std::string_view, 3> kPriorityNames = {"low", "normal", "high"};
// In any case of letters.
std::optional<Priority> ParsePriority(std::string_view name);

// What is left of a name without its case and the spaces around it.
std::string Folded(std::string_view name);

struct Quota {
  static constexpr double kLeastWeight = 0.001;

  std::optional<uint64_t> memory;
  uint64_t jobs = 128;
  double weight = 1;
  std::optional<std::chrono::milliseconds> kernel_timeout;
  Priority priority = Priority::kNormal;
  // Bit N - 1 stands for device N.
  uint64_t devices = UINT64_MAX;
};

struct Config {
  // [daemon]
  std::string admin_group = "clutch";
  std::string socket_group;
  std::string metrics_listen;
  std::chrono::milliseconds grace_period = std::chrono::seconds(30);
  std::chrono::milliseconds drain_time = std::chrono::seconds(10);
  bool pause_on_stop = false;
  uint64_t max_jobs = 512;
  // Unset, it is half of the host's memory.
  std::optional<uint64_t> swap;
  std::chrono::milliseconds swap_turn = std::chrono::seconds(2);
  // Unset, each device is measured.
  std::optional<bool> turns;

  // [worker]
  bool sandbox = true;
  std::string worker_user;
  uint64_t warm_workers = 4;
  uint64_t cache_size = uint64_t{1} << 30;
  std::vector<std::string> worker_paths;
  std::map<std::string, std::string> worker_environment;

  // [tls]
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_client_authority;

  struct Section {
    std::string name;
    uint32_t line = 0;
    // Changes what the section sets.
    std::function<void(Quota&)> apply;
    // Nothing has just that name, so its case and the spaces around it do not matter.
    bool is_loose = false;

    bool IsFor(const std::string& other) const {
      return is_loose ? Folded(name) == Folded(other) : name == other;
    }
  };
  // In the file's order.
  std::vector<Section> groups;
  std::vector<Section> tenants;

  Quota QuotaOf(const std::string& tenant, const std::set<std::string>& its_groups = {}) const;
};

// An error names the file, line and key.
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::string& path);
absl::StatusOr<std::string> ReadConfig(const std::string& path);

}  // namespace clutch::daemon

// The daemon's settings. docs/configuration.md describes each.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/base/mutex.h"

namespace clutch::daemon {

struct Quota {
  std::optional<uint64_t> memory;
  uint64_t jobs = 128;
  double weight = 1;
  std::optional<std::chrono::milliseconds> kernel_timeout;
};

struct Config {
  // [daemon]
  std::string admin_group = "clutch";
  std::string socket_group;
  std::string metrics_listen;
  std::chrono::milliseconds grace_period = std::chrono::seconds(30);
  std::chrono::milliseconds drain_time = std::chrono::seconds(10);
  uint64_t max_jobs = 512;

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

  Quota default_quota;
  std::map<std::string, Quota> quotas;

  const Quota& QuotaOf(const std::string& tenant) const;
};

// An error names the file, line and key.
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::string& path);
absl::StatusOr<Config> LoadConfig(const std::string& path);

// The settings in force, which a reload replaces whole.
class Settings {
 public:
  explicit Settings(Config config) { Replace(std::move(config)); }

  std::shared_ptr<const Config> Get() const {
    const MutexLock lock(mutex_);
    return config_;
  }
  void Replace(Config config) {
    const MutexLock lock(mutex_);
    config_ = std::make_shared<Config>(std::move(config));
  }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const Config> config_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace clutch::daemon

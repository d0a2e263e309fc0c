// The tables of records.sqlite. For one thread at a time.
#pragma once

#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "daemon/config/account.h"

namespace SQLite {
class Database;
}  // namespace SQLite

namespace clutch::daemon {

// Every time zone is a whole number of these from UTC.
inline constexpr int64_t kUsagePeriodSeconds = 900;

struct Usage {
  void Add(const Usage& more);

  uint64_t jobs = 0;
  double device_seconds = 0;
  double memory_byte_seconds = 0;
  uint64_t peak_memory_bytes = 0;
};

using UsageByTenant = std::map<std::string, Usage>;

struct JobQuery {
  // Null for all tenants.
  const Account* viewer = nullptr;
  std::optional<uint64_t> id;
  size_t limit = 1;
};

// What has happened since the last write.
struct Batch {
  struct Job {
    std::string tenant;
    wire::JobSummary summary;
    absl::Time noted;
  };

  // Takes in one that is later.
  void Add(Batch later);
  bool empty() const { return jobs.empty() && usage.empty() && uses.empty(); }

  std::map<uint64_t, Job> jobs;
  // By the start of the period, in seconds since 1970.
  std::map<int64_t, UsageByTenant> usage;
  // By name and id.
  std::map<std::pair<std::string, std::string>, wire::GrantSummary> uses;
};

// A damaged file is DataLoss.
class Database {
 public:
  static constexpr int64_t kMaxJobs = 1'000'000;
  static constexpr absl::Duration kUsageKeptFor = absl::Hours(24 * 366 * 3);

  explicit Database(std::string path, int64_t max_jobs = kMaxJobs);
  ~Database();

  // All of it or none. The oldest records go to make room.
  absl::Status Write(const Batch& batch);
  // The most recently noted first.
  absl::StatusOr<std::vector<Batch::Job>> Jobs(const JobQuery& query);
  absl::StatusOr<uint64_t> LargestJobId();
  absl::StatusOr<UsageByTenant> UsageBetween(int64_t since, int64_t until);
  absl::StatusOr<std::vector<wire::GrantSummary>> Uses();
  // The next call opens the file again.
  void Close();

 private:
  // Opens the file if need be, and turns the library's exceptions into a status.
  absl::Status Run(const std::function<void(SQLite::Database&)>& statements);
  absl::Status Open();
  void Prune(SQLite::Database& database) const;

  const std::string path_;
  const int64_t max_jobs_;
  std::unique_ptr<SQLite::Database> database_;
  int64_t jobs_until_pruning_ = 0;
};

}  // namespace clutch::daemon

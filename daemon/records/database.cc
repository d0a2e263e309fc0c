#include "daemon/records/database.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <fcntl.h>
#include <sqlite3.h>

#include "absl/container/flat_hash_map.h"
#include "proto/base/dates.h"
#include "proto/base/fd.h"

namespace clutch::daemon {
namespace {

constexpr int kSchemaVersion = 1;
// A summary is a message of proto/admin.proto. `noted` is in microseconds since 1970.
constexpr char kSchema[] = R"(
  CREATE TABLE jobs (id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, pod TEXT NOT NULL,
                     noted INTEGER NOT NULL, summary BLOB NOT NULL);
  CREATE INDEX jobs_by_time ON jobs (noted);
  CREATE INDEX jobs_by_tenant ON jobs (tenant, noted);
  CREATE TABLE usage (period INTEGER, tenant TEXT, jobs INTEGER NOT NULL,
                      device_seconds REAL NOT NULL, memory_byte_seconds REAL NOT NULL,
                      peak_memory_bytes INTEGER NOT NULL, PRIMARY KEY (period, tenant)) WITHOUT ROWID;
  CREATE TABLE credential_uses (name TEXT, id TEXT, expires_at TEXT NOT NULL, summary BLOB NOT NULL,
                                PRIMARY KEY (name, id)) WITHOUT ROWID;)";
constexpr int kBusyTimeoutMs = 1000;

int64_t Signed(uint64_t value) {
  return static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
}

void BindOne(SQLite::Statement& statement, int index, const auto& value) {
  if constexpr (requires { value.SerializeAsString(); }) {
    const std::string bytes = value.SerializeAsString();
    statement.bind(index, bytes.data(), static_cast<int>(bytes.size()));
  } else {
    statement.bind(index, value);
  }
}

void Bind(SQLite::Statement& statement, const auto&... values) {
  statement.reset();
  int index = 0;
  (BindOne(statement, ++index, values), ...);
}

void Execute(SQLite::Statement& statement, const auto&... values) {
  Bind(statement, values...);
  statement.exec();
}

void Execute(SQLite::Database& database, const char* text, const auto&... values) {
  SQLite::Statement statement(database, text);
  Execute(statement, values...);
}

}  // namespace

void Usage::Add(const Usage& more) {
  jobs += more.jobs;
  device_seconds += more.device_seconds;
  memory_byte_seconds += more.memory_byte_seconds;
  peak_memory_bytes = std::max(peak_memory_bytes, more.peak_memory_bytes);
}

void Batch::Add(Batch later) {
  for (auto& [id, job] : later.jobs) jobs.insert_or_assign(id, std::move(job));
  for (auto& [key, use] : later.uses) uses.insert_or_assign(key, std::move(use));
  for (const auto& [period, tenants] : later.usage) {
    for (const auto& [tenant, more] : tenants) usage[period][tenant].Add(more);
  }
}

Database::Database(std::string path, int64_t max_jobs)
    : path_(std::move(path)), max_jobs_(max_jobs) {}

Database::~Database() = default;

void Database::Close() { database_.reset(); }

absl::Status Database::Open() {
  // SQLite would let everyone read it.
  if (path_ != ":memory:") Fd(open(path_.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  auto database = std::make_unique<SQLite::Database>(
      path_, SQLite::OPEN_READWRITE | SQLite::OPEN_NOMUTEX, kBusyTimeoutMs);
  // Unlike a write-ahead log, this kind of journal needs no room for reading.
  database->exec("PRAGMA journal_mode = PERSIST; PRAGMA journal_size_limit = 4194304");
  const int version = database->execAndGet("PRAGMA user_version").getInt();
  if (version > kSchemaVersion)
    return absl::FailedPreconditionError(path_ + " is from a later version of Clutch");
  if (version == 0) {
    SQLite::Transaction transaction(*database);
    database->exec(absl::StrCat(kSchema, "PRAGMA user_version = ", kSchemaVersion));
    transaction.commit();
  }
  database_ = std::move(database);
  return absl::OkStatus();
}

absl::Status Database::Run(const std::function<void(SQLite::Database&)>& statements) try {
  if (!database_) RETURN_IF_ERROR(Open());
  statements(*database_);
  return absl::OkStatus();
} catch (const SQLite::Exception& error) {
  const bool damaged =
      error.getErrorCode() == SQLITE_CORRUPT || error.getErrorCode() == SQLITE_NOTADB;
  return {damaged ? absl::StatusCode::kDataLoss : absl::StatusCode::kInternal,
          absl::StrCat(path_, ": ", error.what())};
}

void Database::Prune(SQLite::Database& database) const {
  Execute(database,
          "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs ORDER BY noted"
          " LIMIT max(0, (SELECT count(*) FROM jobs) - ?))",
          max_jobs_);
  // By the thousandth latest job too, so that a clock which jumps ahead for a while wipes nothing.
  SQLite::Statement recent(database,
                           "SELECT noted FROM jobs ORDER BY noted DESC LIMIT 1 OFFSET 1000");
  if (!recent.executeStep()) return;
  const absl::Time oldest =
      std::min(absl::Now(), absl::FromUnixMicros(recent.getColumn(0).getInt64())) - kUsageKeptFor;
  Execute(database, "DELETE FROM usage WHERE period < ?", absl::ToUnixSeconds(oldest));
  Execute(database, "DELETE FROM credential_uses WHERE expires_at < ?", Timestamp(oldest));
}

absl::Status Database::Write(const Batch& batch) {
  return Run([&](SQLite::Database& database) {
    SQLite::Transaction transaction(database);
    SQLite::Statement add_job(database, "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)");
    for (const auto& [id, job] : batch.jobs)
      Execute(add_job, Signed(id), job.tenant, job.summary.pod(), absl::ToUnixMicros(job.noted),
              job.summary);
    SQLite::Statement add_usage(
        database,
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET jobs = jobs + ?3,"
        " device_seconds = device_seconds + ?4, memory_byte_seconds = memory_byte_seconds + ?5,"
        " peak_memory_bytes = max(peak_memory_bytes, ?6)");
    for (const auto& [period, tenants] : batch.usage) {
      for (const auto& [tenant, usage] : tenants)
        Execute(add_usage, period, tenant, Signed(usage.jobs), usage.device_seconds,
                usage.memory_byte_seconds, Signed(usage.peak_memory_bytes));
    }
    for (const auto& [key, use] : batch.uses)
      Execute(database, "INSERT OR REPLACE INTO credential_uses VALUES (?, ?, ?, ?)", key.first,
              key.second, use.expires_at(), use);
    // Counting them takes a while.
    if ((jobs_until_pruning_ -= std::ssize(batch.jobs)) < 0) {
      Prune(database);
      jobs_until_pruning_ = max_jobs_ / 1000;
    }
    transaction.commit();
  });
}

absl::StatusOr<std::vector<Batch::Job>> Database::Jobs(const JobQuery& query) {
  std::vector<Batch::Job> jobs;
  RETURN_IF_ERROR(Run([&](SQLite::Database& database) {
    const Account viewer = query.viewer != nullptr ? *query.viewer : Account();
    SQLite::Statement rows(
        database,
        absl::StrCat("SELECT tenant, summary, noted FROM jobs WHERE true",
                     query.id ? " AND id = ?1" : "",
                     query.viewer != nullptr ? " AND tenant = ?2" : "",
                     viewer.share ? " AND pod = ?3" : "", " ORDER BY noted DESC LIMIT ?4"));
    Bind(rows, Signed(query.id.value_or(0)), viewer.tenant, viewer.pod(), Signed(query.limit));
    while (rows.executeStep()) {
      Batch::Job job = {.tenant = rows.getColumn(0).getString(),
                        .noted = absl::FromUnixMicros(rows.getColumn(2).getInt64())};
      if (job.summary.ParseFromString(rows.getColumn(1).getString()))
        jobs.push_back(std::move(job));
    }
  }));
  return jobs;
}

absl::StatusOr<uint64_t> Database::LargestJobId() {
  uint64_t id = 0;
  RETURN_IF_ERROR(Run([&](SQLite::Database& database) {
    id = database.execAndGet("SELECT max(id) FROM jobs").getInt64();
  }));
  return id;
}

absl::StatusOr<UsageByTenant> Database::UsageBetween(int64_t since, int64_t until) {
  absl::flat_hash_map<std::string, Usage> totals;
  RETURN_IF_ERROR(Run([&](SQLite::Database& database) {
    // To group them, SQLite would sort them all.
    SQLite::Statement rows(database,
                           "SELECT tenant, jobs, device_seconds, memory_byte_seconds,"
                           " peak_memory_bytes FROM usage WHERE period >= ? AND period < ?");
    Bind(rows, since, until);
    while (rows.executeStep()) {
      totals[rows.getColumn(0).getString()].Add(
          {static_cast<uint64_t>(rows.getColumn(1).getInt64()), rows.getColumn(2).getDouble(),
           rows.getColumn(3).getDouble(), static_cast<uint64_t>(rows.getColumn(4).getInt64())});
    }
  }));
  return UsageByTenant(totals.begin(), totals.end());
}

absl::StatusOr<std::vector<wire::GrantSummary>> Database::Uses() {
  std::vector<wire::GrantSummary> uses;
  RETURN_IF_ERROR(Run([&](SQLite::Database& database) {
    for (SQLite::Statement rows(database, "SELECT summary FROM credential_uses");
         rows.executeStep();) {
      if (!uses.emplace_back().ParseFromString(rows.getColumn(0).getString())) uses.pop_back();
    }
  }));
  return uses;
}

}  // namespace clutch::daemon

// What the daemon keeps between runs:
//   format             the version of this layout
//   authority.pem      the key and certificate of its own authority
//   credentials.json   what it has granted and revoked
//   records.*, last_id its jobs and their usage (daemon/records/records.h)
//   cache/TENANT/      the drivers' build caches
//   paused/*/          saved jobs (daemon/jobs/saved_job.h)
#pragma once

#include <filesystem>

#include "proto/base/fd.h"

namespace clutch::daemon {

class StateFolder {
 public:
  // Creates it if need be. With `exclusive`, refuses one that another daemon is using.
  static absl::StatusOr<StateFolder> Open(const std::filesystem::path& path, bool exclusive);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path CacheOf(const std::string& tenant) const;

 private:
  StateFolder(std::filesystem::path path, Fd lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  Fd lock_;
};

// Holds a lock on the file for as long as the result is open.
absl::StatusOr<Fd> LockAgainstOtherDaemons(const std::filesystem::path& file,
                                           const std::string& what);

}  // namespace clutch::daemon

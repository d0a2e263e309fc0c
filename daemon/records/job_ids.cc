#include "daemon/records/job_ids.h"

#include <fcntl.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "proto/base/files.h"

namespace clutch::daemon {

JobIds::JobIds(std::filesystem::path file) : path_(std::move(file)) {
  if (!absl::SimpleAtoi(ReadFile(path_).value_or(""), &last_)) last_ = 0;
  Store();
}

void JobIds::Store() {
  if (path_.empty()) return;
  if (!file_) file_ = Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  WriteAt(file_.get(), absl::StrFormat("%020d\n", last_), 0).IgnoreError();
  synced_ = false;
}

uint64_t JobIds::Next() {
  const MutexLock lock(mutex_);
  ++last_;
  Store();
  return last_;
}

uint64_t JobIds::last() {
  const MutexLock lock(mutex_);
  return last_;
}

void JobIds::SkipThrough(uint64_t id) {
  const MutexLock lock(mutex_);
  if (id <= last_) return;
  last_ = id;
  Store();
}

void JobIds::Sync() {
  MutexLock lock(mutex_);
  // Once it is open, it stays so.
  const int file = std::exchange(synced_, true) ? -1 : file_.get();
  lock.Unlock();
  if (file >= 0) fdatasync(file);
}

}  // namespace clutch::daemon

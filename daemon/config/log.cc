#include "daemon/config/log.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "proto/base/mutex.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

constexpr uint64_t kMaxRefusalLinesPerSecond = 20;

std::atomic<bool> quiet = false;
std::atomic<uint64_t> refusals = 0;

}  // namespace

void Log(const std::string& line) {
  if (!quiet) PrintLine("clutchd", line);
}

void KeepQuiet() { quiet = true; }

absl::Status Refused(const std::string& who, absl::Status why) {
  static Mutex mutex;
  static std::time_t second = 0;
  static uint64_t lines = 0;
  ++refusals;
  MutexLock lock(mutex);
  const std::time_t now = std::time(nullptr);
  if (std::exchange(second, now) != now) lines = 0;
  const uint64_t line = ++lines;
  lock.Unlock();
  if (line <= kMaxRefusalLinesPerSecond) Log(absl::StrCat("refused ", who, ": ", why.message()));
  if (line == kMaxRefusalLinesPerSecond) Log("further refusals in this second are not logged");
  return why;
}

uint64_t RefusalCount() { return refusals; }

}  // namespace clutch::daemon

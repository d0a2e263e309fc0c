// What is settled when a job opens.
#pragma once

#include "absl/time/time.h"
#include "daemon/auth/caller.h"
#include "proto/admin.pb.h"

namespace clutch::daemon {

// Nobody can guess it.
std::string NewTicket();

struct Terms {
  static Terms From(const wire::JobRecord& record);
  void WriteTo(wire::JobRecord& record) const;
  absl::Time StartDate() const;
  Priority PriorityUnder(const Quota& quota) const { return std::min(priority, quota.priority); }

  uint64_t id = 0;
  Caller caller;
  std::string command;
  bool shared_memory = false;
  std::chrono::milliseconds grace = {};
  // Set if it has a bulk connection: the size of its staging area.
  std::optional<size_t> staging_bytes;
  // The highest that its program wants.
  Priority priority = Priority::kHigh;
  std::string reservation;
  // Its program may have read this as its devices' size.
  std::optional<uint64_t> first_memory_quota;
  // What a remote program says of itself, made printable.
  std::string host;
  uint32_t remote_pid = 0;
  std::string ticket = NewTicket();
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
};

// For reports, from arguments with zeros between them.
std::string ShownCommand(std::string command);
// With only who it is for.
wire::JobSummary SummaryOf(uint64_t id, const Caller& caller);

}  // namespace clutch::daemon

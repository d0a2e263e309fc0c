#include "daemon/jobs/terms.h"

#include <sys/random.h>

#include "absl/strings/ascii.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

// The steady clock starts again with the machine.
std::chrono::milliseconds UnixTimeOfSteadyEpoch() {
  return duration_cast<std::chrono::milliseconds>(
      std::chrono::system_clock::now().time_since_epoch() -
      std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

Terms Terms::From(const wire::JobRecord& record) {
  const auto if_set = [](bool set, uint64_t value) {
    return set ? std::optional(value) : std::nullopt;
  };
  return {record.id(),
          Restored(record.caller()),
          record.command(),
          record.shared_memory(),
          std::chrono::milliseconds(record.grace_ms()),
          if_set(record.has_staging_bytes(), record.staging_bytes()),
          static_cast<Priority>(std::min<size_t>(record.priority(), kPriorityNames.size() - 1)),
          record.reservation(),
          if_set(record.has_first_memory_quota(), record.first_memory_quota()),
          record.host(),
          record.remote_pid(),
          record.ticket(),
          std::chrono::steady_clock::time_point(
              std::chrono::milliseconds(record.started_unix_ms()) - UnixTimeOfSteadyEpoch())};
}

void Terms::WriteTo(wire::JobRecord& record) const {
  record.set_id(id);
  *record.mutable_caller() = Saved(caller);
  record.set_command(command);
  record.set_shared_memory(shared_memory);
  record.set_grace_ms(grace.count());
  if (staging_bytes) record.set_staging_bytes(*staging_bytes);
  record.set_priority(std::to_underlying(priority));
  record.set_reservation(reservation);
  if (first_memory_quota) record.set_first_memory_quota(*first_memory_quota);
  record.set_ticket(ticket);
  record.set_host(host);
  record.set_remote_pid(remote_pid);
  record.set_started_unix_ms(absl::ToUnixMillis(StartDate()));
}

absl::Time Terms::StartDate() const {
  return absl::UnixEpoch() + absl::FromChrono(started.time_since_epoch() + UnixTimeOfSteadyEpoch());
}

std::string ShownCommand(std::string command) {
  const size_t program_end = command.find('\0');
  command.erase(0, command.rfind('/', program_end) + 1);
  std::ranges::replace(command, '\0', ' ');
  absl::StripTrailingAsciiWhitespace(&command);
  return Printable(command);
}

wire::JobSummary SummaryOf(uint64_t id, const Caller& caller) {
  wire::JobSummary summary;
  summary.set_id(id);
  summary.set_tenant(Printable(caller.tenant));
  if (caller.share) summary.set_pod(Printable(caller.pod()));
  if (caller.uid) {
    summary.set_pid(caller.pid);
  } else {
    summary.set_address(caller.address);
  }
  return summary;
}

std::string NewTicket() {
  std::string ticket(32, '\0');
  if (getrandom(ticket.data(), ticket.size(), 0) != std::ssize(ticket)) std::abort();
  return ticket;
}

}  // namespace clutch::daemon

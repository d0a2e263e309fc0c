// Dates as people type and read them, and as reports carry them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace clutch {

// RFC 3339, in UTC and whole seconds, so that such texts sort as their times do.
std::string Timestamp(absl::Time time);
// The start of 1970, if it is not one.
absl::Time ParseTimestamp(const std::string& text);
// "2027-01-08 14:05", in this machine's zone.
std::string FormatDate(absl::Time time);
// The same with the zone's name, for another machine to read.
std::string FormatDateWithZone(absl::Time time);

struct DateSpan {
  absl::Time start;
  absl::Time end;
};

// A month or a day, such as "2027-01" or "2027-01-08"; or a moment, which ends where it starts,
// such as "2027-01-08 14:05" or one in RFC 3339.
absl::StatusOr<DateSpan> ParseDate(const std::string& text);

}  // namespace clutch

#include "proto/base/dates.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "re2/re2.h"

namespace clutch {
namespace {

constexpr char kTimestampFormat[] = "%Y-%m-%dT%H:%M:%SZ";

}  // namespace

std::string Timestamp(absl::Time time) {
  return absl::FormatTime(kTimestampFormat, time, absl::UTCTimeZone());
}

absl::Time ParseTimestamp(const std::string& text) {
  absl::Time time;
  return absl::ParseTime(kTimestampFormat, text, &time, nullptr) ? time : absl::UnixEpoch();
}

std::string FormatDate(absl::Time time) {
  return absl::FormatTime("%F %R", time, absl::LocalTimeZone());
}

std::string FormatDateWithZone(absl::Time time) {
  return absl::FormatTime("%F %R UTC", time, absl::UTCTimeZone());
}

absl::StatusOr<DateSpan> ParseDate(const std::string& text) {
  const absl::TimeZone zone = absl::LocalTimeZone();
  const std::string plain = absl::StrReplaceAll(
      absl::AsciiStrToUpper(absl::StripAsciiWhitespace(text)), {{"/", "-"}, {" ", "T"}});
  absl::Time start;
  const auto is = [&](const char* format) {
    return absl::ParseTime(format, plain, zone, &start, nullptr);
  };
  // With any other beginning, a day could be taken for the year.
  if (RE2::PartialMatch(plain, R"(^\d{4}-)")) {
    if (is("%Y-%m"))
      return DateSpan{start, absl::FromCivil(absl::ToCivilMonth(start, zone) + 1, zone)};
    if (is("%Y-%m-%d"))
      return DateSpan{start, absl::FromCivil(absl::ToCivilDay(start, zone) + 1, zone)};
    if (is("%Y-%m-%dT%H:%M") || is("%Y-%m-%dT%H:%M:%E*S") || is(absl::RFC3339_full))
      return DateSpan{start, start};
  }
  return absl::InvalidArgumentError(
      '"' + text.substr(0, 40) +
      R"(" is not a date: write it like 2027-01, 2027-01-08 or "2027-01-08 14:05")");
}

}  // namespace clutch

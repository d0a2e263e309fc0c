#include "proto/base/units.h"

#include <re2/re2.h>

#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace clutch {
namespace {

constexpr double kLargest = 4e18;

// Word processors put no-break spaces between a number and its unit.
std::string Normalized(const std::string& text) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"\u00a0", " "}, {"\u202f", " "}});
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(const std::string& text) {
  double number = 0;
  std::string prefix;
  std::string suffix;
  if (RE2::FullMatch(Normalized(text), R"(\s*(\d+\.?\d*|\.\d+)\s*([kmgt]?)(i|ib|b|bytes?|)\s*)",
                     &number, &prefix, &suffix)) {
    const double base = suffix.starts_with('b') ? 1000 : 1024;
    const size_t power = prefix.empty() ? 0 : std::string("kmgt").find(prefix) + 1;
    const double bytes = number * std::pow(base, power);
    if (bytes < kLargest) return static_cast<uint64_t>(std::llround(bytes));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a size; write one like \"512MiB\" or \"1.5 GB\""));
}

absl::StatusOr<std::chrono::milliseconds> ParseDuration(const std::string& text) {
  const std::map<std::string, double> unit_ms = {
      {"ms", 1},       {"msec", 1},      {"millisecond", 1}, {"s", 1e3},       {"sec", 1e3},
      {"second", 1e3}, {"m", 60e3},      {"min", 60e3},      {"minute", 60e3}, {"h", 3600e3},
      {"hr", 3600e3},  {"hour", 3600e3}, {"d", 86400e3},     {"day", 86400e3}};
  const std::string normal = Normalized(text);
  re2::StringPiece rest(normal);
  const RE2 term(R"(\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*)");
  double total = 0;
  double number = 0;
  std::string unit;
  while (RE2::Consume(&rest, term, &number, &unit)) {
    if (unit.size() > 2 && unit.ends_with('s')) unit.pop_back();
    if (!unit_ms.contains(unit)) break;
    total += number * unit_ms.at(unit);
    // Longer ones would overflow a clock that counts nanoseconds.
    if (rest.empty() && total < kLargest / 1e6)
      return std::chrono::milliseconds(std::llround(total));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", text, "\" is not a duration; write one with its unit, like \"30s\" or \"1m30s\""));
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  while (value >= 1024) {
    value /= 1024;
    ++prefix;
  }
  return absl::StrFormat("%.*f %ciB", value == std::floor(value) || value >= 100 ? 0 : 1, value,
                         *prefix);
}

std::string FormatSeconds(double seconds) {
  if (!(seconds > 0)) return "0s";
  if (seconds < 1e-3) return absl::StrFormat("%.3gus", seconds * 1e6);
  if (seconds < 1) return absl::StrFormat("%.3gms", seconds * 1e3);
  if (seconds < 60) return absl::StrFormat("%.3gs", seconds);
  const auto whole = static_cast<int64_t>(std::min(seconds, kLargest));
  if (whole < 3600) return absl::StrFormat("%dm%02ds", whole / 60, whole % 60);
  if (whole < 86400) return absl::StrFormat("%dh%02dm", whole / 3600, whole / 60 % 60);
  return absl::StrFormat("%dd%02dh", whole / 86400, whole / 3600 % 24);
}

}  // namespace clutch

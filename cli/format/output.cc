#include "cli/format/output.h"

#include <unistd.h>

#include <cwchar>

#include "absl/strings/ascii.h"
#include "proto/base/text.h"

namespace clutch::cli {
namespace {

// Calls `visit(bytes so far, columns so far)` after each character.
template <typename Visit>
void ForEachCharacter(const std::string& text, Visit visit) {
  std::mbstate_t state = {};
  int columns = 0;
  for (size_t at = 0; at < text.size();) {
    wchar_t character = 0;
    const auto length =
        static_cast<ssize_t>(std::mbrtowc(&character, &text[at], text.size() - at, &state));
    at += std::max<ssize_t>(length, 1);
    columns += length > 0 ? std::max(wcwidth(character), 0) : 1;
    visit(at, columns);
  }
}

}  // namespace

std::string Paint(const std::string& text, Color color) {
  static const bool enabled = isatty(STDOUT_FILENO) && getenv("NO_COLOR") == nullptr;
  constexpr const char* kCodes[] = {"", "1", "31", "32", "33"};
  if (!enabled || color == Color::kNone) return text;
  return std::string("\033[") + kCodes[static_cast<int>(color)] + "m" + text + "\033[0m";
}

int Width(const std::string& text) {
  int width = 0;
  ForEachCharacter(text, [&](size_t, int columns) { width = columns; });
  return width;
}

std::string Clip(const std::string& text, int columns) {
  size_t kept = 0;
  ForEachCharacter(text, [&](size_t bytes, int used) { kept = used <= columns ? bytes : kept; });
  return text.substr(0, kept);
}

Table::Table(const std::vector<std::string>& headings) : rows_(1), colors_{Color::kBold} {
  for (const std::string& heading : headings) {
    right_.push_back(heading.starts_with('>'));
    rows_[0].push_back(heading.substr(right_.back() ? 1 : 0));
  }
}

void Table::Add(std::vector<std::string> cells, Color color) {
  cells.resize(right_.size());
  for (std::string& cell : cells) cell = Printable(cell, 1024);
  rows_.push_back(std::move(cells));
  colors_.push_back(color);
}

std::vector<std::string> Table::Lines() const {
  std::vector<std::string> lines(rows_.size());
  for (size_t column = 0; column < right_.size(); ++column) {
    int width = 0;
    for (size_t row = 1; row < rows_.size(); ++row)
      width = std::max(width, Width(rows_[row][column]));
    if (width == 0) continue;
    width = std::max(width, Width(rows_[0][column]));
    for (size_t row = 0; row < rows_.size(); ++row) {
      const std::string cell = row != 0 && rows_[row][column].empty() ? "-" : rows_[row][column];
      const std::string padding(width - Width(cell), ' ');
      lines[row] += (right_[column] ? padding + cell : cell + padding) + "  ";
    }
  }
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  return lines;
}

void Table::Print(const std::string& indent) const {
  const std::vector<std::string> lines = Lines();
  for (size_t row = 0; row < lines.size(); ++row) {
    if (!lines[row].empty()) PrintText(indent + Paint(lines[row], colors_[row]));
  }
}

void PrintText(const std::string& text) { std::printf("%s\n", text.c_str()); }

void PrintReport(const google::protobuf::Message& report, const std::string& text, bool json) {
  if (json) {
    PrintJson(report);
  } else {
    PrintText(Printable(text, 4096, true));
  }
}

}  // namespace clutch::cli

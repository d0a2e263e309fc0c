// Text for people and JSON for programs.
#pragma once

#include <string>
#include <vector>

#include "proto/admin.pb.h"

namespace clutch::cli {

enum class Color { kNone, kBold, kRed, kGreen, kYellow };

// Colours only on a terminal, and not with NO_COLOR.
std::string Paint(const std::string& text, Color color);

// How many columns the text takes on a terminal, and as much of it as fits in `columns`.
int Width(const std::string& text);
std::string Clip(const std::string& text, int columns);

class Table {
 public:
  // A heading that starts with '>' is aligned to the right.
  explicit Table(const std::vector<std::string>& headings);

  // Cells are made printable here, whoever wrote them.
  void Add(std::vector<std::string> cells, Color color = Color::kNone);
  // The headings come first. A column with no cell filled in is left out.
  std::vector<std::string> Lines() const;
  void Print(const std::string& indent = "") const;

 private:
  std::vector<bool> right_;
  std::vector<std::vector<std::string>> rows_;
  std::vector<Color> colors_;
};

void PrintText(const std::string& text);

// Keys are the fields' names. Numbers are numbers, and an absent optional field is null.
void PrintJson(const google::protobuf::Message& message);
// The report as JSON, or else the text, made printable.
void PrintReport(const google::protobuf::Message& report, const std::string& text, bool json);
// In the Trace Event format, which Perfetto opens.
std::string TraceJson(const wire::JobSummary& job, const wire::Spans& spans);

}  // namespace clutch::cli

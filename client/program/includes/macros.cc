#include "client/program/includes/macros.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "client/program/includes/preprocessor.h"
#include "proto/base/status_macros.h"

namespace clutch::client {
namespace {

constexpr size_t kMaxExpansionsOfABuild = 50'000;

// Through the preprocessor, a slash travels as "/cl0xsN_/" with the number of its site, and a byte
// that Wave does not take as "cl0xbN_".
constexpr std::string_view kSlashMark = "/cl0xs";
constexpr std::string_view kByteMark = "cl0xb";

// Calls `visit` with each identifier and its offset.
template <typename Visit>
void ForEachIdentifier(std::string_view text, Visit visit) {
  for (auto end = text.begin(); end != text.end();) {
    const auto start = std::find_if(end, text.end(), IsIdentifierPart);
    end = std::find_if_not(start, text.end(), IsIdentifierPart);
    if (start != end) visit(std::string(start, end), start - text.begin());
  }
}

// The length of the arguments in parentheses that `text` begins with, if it does.
size_t ArgumentsLength(std::string_view text) {
  size_t at = text.find_first_not_of(" \t");
  if (at == std::string::npos || text[at] != '(') return 0;
  for (int depth = 0; at < text.size(); ++at) {
    if (text[at] == '"') at = std::min(text.find('"', at + 1), text.size() - 1);
    depth += (text[at] == '(') - (text[at] == ')');
    if (depth == 0) return at + 1;
  }
  return text.size();
}

// What stands in the quotes or angle brackets that `operand` begins with.
std::optional<Excerpt> Literal(const Excerpt& operand) {
  const std::string& text = operand.text;
  if (!text.starts_with('"') && !text.starts_with('<')) return std::nullopt;
  const size_t end = text.find(text[0] == '<' ? '>' : '"', 1);
  if (end == std::string::npos) return std::nullopt;
  return operand.Part(1, end - 1);
}

}  // namespace

Macros::Macros() {
  for (const std::string version : {"100", "110", "120", "200", "210", "220", "300", "310"}) {
    Define({"__OPENCL_VERSION__ " + version});
    Define({"__OPENCL_C_VERSION__ " + version});
    Define({absl::StrCat("CL_VERSION_", version.substr(0, 1), "_", version.substr(1, 1), " ",
                         version)});
  }
  for (const std::string flag : {"__ENDIAN_LITTLE__", "__IMAGE_SUPPORT__", "__FAST_RELAXED_MATH__"})
    Define({flag + " 1"});
}

void Macros::Define(const Excerpt& definition) {
  const std::string& text = definition.text;
  const auto end = std::ranges::find_if_not(text, IsIdentifierPart);
  if (!definitions_[{text.begin(), end}]
           .insert({end != text.end() && *end == '(', definition})
           .second)
    return;
  ++definition_count_;
  known_expansions_.clear();
}

std::string Macros::Encode(const Excerpt& excerpt) {
  const std::string& text = excerpt.text;
  std::string encoded;
  auto slash = excerpt.slashes.begin();
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '/') {
      encoded += std::string(kSlashMark) + std::to_string(sites_.size()) + "_/";
      sites_.push_back(*slash++);
    } else if (text[at] == '\\' && (text[at + 1] == '"' || text[at + 1] == '\\')) {
      encoded += text.substr(at++, 2);
    } else if (!absl::ascii_isascii(text[at]) || std::strchr("$@`'\\", text[at]) != nullptr) {
      encoded += std::string(kByteMark) + std::to_string(static_cast<uint8_t>(text[at])) + "_";
    } else {
      encoded += text[at];
    }
  }
  return encoded;
}

Excerpt Macros::Decode(std::string_view text) const {
  // Takes a mark, and gives its number.
  const auto take = [&](std::string_view start, std::string_view end) -> std::optional<size_t> {
    if (!text.starts_with(start)) return std::nullopt;
    size_t number = 0;
    const std::string_view rest(std::from_chars(&text[start.size()], text.end(), number).ptr,
                                text.end());
    if (!rest.starts_with(end)) return std::nullopt;
    text = rest.substr(end.size());
    return number;
  };
  Excerpt decoded;
  while (!text.empty()) {
    if (const auto site = take(kSlashMark, "_/")) {
      decoded.Add('/', *site < sites_.size() ? sites_[*site] : Site());
    } else if (const auto byte = take(kByteMark, "_")) {
      decoded.Add(static_cast<char>(*byte), {});
    } else {
      decoded.Add(text.front(), {});
      text.remove_prefix(1);
    }
  }
  return decoded;
}

bool Macros::AddChoices(const std::string& text, Choices& choices) {
  const size_t before = choices.size();
  for (std::vector<const std::string*> unread = {&text}; !unread.empty();) {
    const std::string& next = *unread.back();
    unread.pop_back();
    ForEachIdentifier(next, [&](const std::string& name, size_t) {
      const auto known = definitions_.find(name);
      // A source may define that one for compilers that lack it.
      if (known == definitions_.end() || name.starts_with("__has_include")) return;
      std::vector<std::string>& lines = choices[Encode({name})];
      if (!lines.empty()) return;
      for (const Definition& definition : known->second) {
        unread.push_back(&definition.line.text);
        std::string line = "#define " + Encode(definition.line) + "\n";
        // What is under a false condition need not be valid.
        if (Preprocess(line).text) lines.push_back(std::move(line));
      }
      if (lines.empty() || !known->second.begin()->takes_arguments) lines.emplace_back();
    });
  }
  return choices.size() != before;
}

absl::StatusOr<std::vector<Excerpt>> Macros::Expansions(const Excerpt& text) {
  if (const auto known = known_expansions_.find(text); known != known_expansions_.end())
    return known->second;
  Choices choices;
  AddChoices(text.text, choices);
  std::optional<std::vector<Excerpt>> expansions;
  while (!expansions) {
    ASSIGN_OR_RETURN(expansions, TryExpansions(text, choices));
  }
  return known_expansions_[text] = *std::move(expansions);
}

absl::StatusOr<std::optional<std::vector<Excerpt>>> Macros::TryExpansions(const Excerpt& text,
                                                                          Choices& choices) {
  // The semicolon keeps the line from being a directive.
  const std::string last_line = ";" + Encode(text) + "\n";
  std::vector<Excerpt> expansions;
  // The choices so far, counted through like digits. A macro joins when it is first expanded.
  using Digit = std::pair<std::string, size_t>;
  std::vector<Digit> digits;
  do {
    std::string source;
    for (const auto& [name, lines] : choices) {
      const auto digit = std::ranges::find(digits, name, &Digit::first);
      source += lines[digit != digits.end() ? digit->second : 0];
    }
    const Preprocessed result = Preprocess(source + last_line);
    if (result.too_large || ++expansions_ > kMaxExpansionsOfABuild) {
      return absl::ResourceExhaustedError(
          "the macros in this header's name expand too far, or in too many ways: " + text.text);
    }
    for (const std::string& token : result.produced) {
      if (!token.starts_with('"') && AddChoices(Decode(token).text, choices)) return std::nullopt;
    }
    if (result.text) expansions.push_back(Decode(*result.text).Trimmed().Part(1).Trimmed());
    for (const std::string& name : result.expanded) {
      if (choices.contains(name) && !std::ranges::contains(digits, name, &Digit::first))
        digits.emplace_back(name, 0);
    }
    while (!digits.empty() && ++digits.back().second == choices.at(digits.back().first).size())
      digits.pop_back();
  } while (!digits.empty());
  return expansions;
}

absl::StatusOr<std::vector<Excerpt>> Macros::NamesOf(const Excerpt& operand) {
  if (auto name = Literal(operand)) return std::vector{*std::move(name)};
  ASSIGN_OR_RETURN(const std::vector<Excerpt> expansions, Expansions(operand));
  std::vector<Excerpt> names;
  for (const Excerpt& expansion : expansions) {
    if (auto name = Literal(expansion)) names.push_back(*std::move(name));
  }
  return names;
}

absl::StatusOr<std::vector<Excerpt>> Macros::NamesTestedBy(const Excerpt& condition) {
  // Each use of a tester, with its arguments. The rest of a condition would only multiply choices.
  const auto tests_in = [this](const Excerpt& text) {
    std::vector<Excerpt> tests;
    ForEachIdentifier(text.text, [&](const std::string& name, size_t at) {
      if (!testers_.contains(name)) return;
      const std::string_view rest = std::string_view(text.text).substr(at + name.size());
      tests.push_back(text.Part(at, name.size() + ArgumentsLength(rest)));
    });
    return tests;
  };
  if (std::exchange(testers_known_at_, definition_count_) != definition_count_) {
    for (size_t known = 0; std::exchange(known, testers_.size()) != testers_.size();) {
      for (const auto& [name, definitions] : definitions_) {
        const auto tests = [&](const Definition& one) { return !tests_in(one.line).empty(); };
        if (std::ranges::any_of(definitions, tests)) testers_.insert(name);
      }
    }
  }

  std::vector<Excerpt> names;
  const auto add_literal = [&](const Excerpt& test) {
    auto name = test.text.starts_with("__has_include")
                    ? Literal(test.Part(test.text.find('(')).Part(1).Trimmed())
                    : std::nullopt;
    if (name) names.push_back(*name);
    return name.has_value();
  };
  for (const Excerpt& test : tests_in(condition)) {
    if (add_literal(test)) continue;
    ASSIGN_OR_RETURN(const std::vector<Excerpt> expansions, Expansions(test));
    for (const Excerpt& expansion : expansions)
      std::ranges::for_each(tests_in(expansion), add_literal);
  }
  return names;
}

}  // namespace clutch::client

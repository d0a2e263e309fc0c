#include "client/program/includes/directives.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"

namespace clutch::client {
namespace {

// Reads a source's characters as the compiler does: with trigraphs, and without line splices.
class Cursor {
 public:
  explicit Cursor(std::string& source)
      : source_(&source), next_(source.starts_with("\xEF\xBB\xBF") ? 3 : 0) {
    Advance();
  }

  bool ended() const { return offset_ >= source_->size(); }
  char current() const { return current_; }
  Site site() const { return {source_, offset_}; }

  void Advance() {
    for (bool spliced = true; spliced;) {
      offset_ = next_;
      Decode();
      if (current_ != '\\') return;
      const size_t end = source_->find_first_not_of(" \t", next_);
      spliced = end != std::string::npos && ((*source_)[end] == '\n' || (*source_)[end] == '\r');
      if (spliced) next_ = end + (source_->compare(end, 2, "\r\n") == 0 ? 2 : 1);
    }
  }

  // Moves past the two characters if they come next.
  bool Skip(char first, char second) {
    if (current_ != first) return false;
    Cursor ahead = *this;
    ahead.Advance();
    if (ahead.current_ != second) return false;
    ahead.Advance();
    *this = ahead;
    return true;
  }

 private:
  void Decode() {
    constexpr std::string_view kTrigraphs = "=/'()!<>-";
    constexpr std::string_view kMeanings = "#\\^[]|{}~";
    current_ = ended() ? '\n' : (*source_)[next_++];
    if (current_ == '\r') current_ = '\n';
    if (current_ != '?' || next_ + 1 >= source_->size() || (*source_)[next_] != '?') return;
    if (const size_t kind = kTrigraphs.find((*source_)[next_ + 1]); kind != std::string::npos) {
      current_ = kMeanings[kind];
      next_ += 2;
    }
  }

  std::string* source_;
  size_t offset_ = 0;
  size_t next_;
  char current_ = '\n';
};

// Whether a name in angle brackets may follow, in which nothing starts a comment.
bool AwaitsName(absl::string_view line) {
  line = absl::StripTrailingAsciiWhitespace(line);
  if (line.empty()) return false;
  if (line.back() == '(')
    line = absl::StripTrailingAsciiWhitespace(line.substr(0, line.size() - 1));
  const std::string_view words(line.data(), line.size());
  return words.ends_with("include") || words.ends_with("include_next") || words.ends_with("import");
}

// Reads to the end of the line. What it reads goes to `line`, if that is not null.
void ReadLine(Cursor& cursor, Excerpt* line, bool only_blanks = false) {
  const auto take = [&] {
    if (line != nullptr) line->Add(cursor.current(), cursor.site());
    cursor.Advance();
  };
  while (cursor.current() != '\n') {
    const char first = cursor.current();
    if (cursor.Skip('/', '*')) {
      while (!cursor.ended() && !cursor.Skip('*', '/')) cursor.Advance();
      if (line != nullptr) line->text += ' ';
    } else if (cursor.Skip('/', '/')) {
      while (cursor.current() != '\n') cursor.Advance();
    } else if (only_blanks && !absl::ascii_isspace(first)) {
      return;
    } else if (first == '"' || first == '\'' ||
               (first == '<' && line != nullptr && AwaitsName(line->text))) {
      const char last = first == '<' ? '>' : first;
      for (take(); cursor.current() != last && cursor.current() != '\n';) {
        const bool escapes = cursor.current() == '\\' && first != '<';
        take();
        if (escapes && cursor.current() != '\n') take();
      }
      if (cursor.current() == last) take();
    } else {
      take();
    }
  }
}

}  // namespace

void Excerpt::Add(char character, Site site) {
  text += character;
  if (character == '/') slashes.push_back(site);
}

Excerpt Excerpt::Part(size_t start, size_t length) const {
  start = std::min(start, text.size());
  Excerpt part = {text.substr(start, length)};
  const auto first = slashes.begin() + std::count(text.data(), text.data() + start, '/');
  part.slashes.assign(first, first + std::ranges::count(part.text, '/'));
  return part;
}

Excerpt Excerpt::Trimmed() const {
  return {std::string(absl::StripAsciiWhitespace(text)), slashes};
}

bool IsIdentifierPart(char character) {
  return absl::ascii_isalnum(character) || character == '_' || character == '$' ||
         !absl::ascii_isascii(character);
}

std::vector<Directive> FindDirectives(std::string& source) {
  std::vector<Directive> directives;
  for (Cursor cursor(source); !cursor.ended(); cursor.Advance()) {
    ReadLine(cursor, nullptr, true);
    if (cursor.current() == '#') {
      cursor.Advance();
    } else if (!cursor.Skip('%', ':')) {
      ReadLine(cursor, nullptr);
      continue;
    }
    Excerpt line;
    ReadLine(cursor, nullptr, true);
    ReadLine(cursor, &line);
    const size_t length = std::ranges::find_if_not(line.text, IsIdentifierPart) - line.text.begin();
    directives.push_back({line.text.substr(0, length), line.Part(length).Trimmed()});
  }
  return directives;
}

}  // namespace clutch::client

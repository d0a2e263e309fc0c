// Finds the preprocessor's directives in a source, whatever conditions they stand under.
#pragma once

#include <string>
#include <vector>

namespace clutch::client {

// A place in a source or in the options.
struct Site {
  std::string* text;
  size_t offset;

  auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Text without comments and line splices, which remembers where each of its slashes stands: that
// is where an absolute path may begin.
struct Excerpt {
  auto operator<=>(const Excerpt&) const = default;  // NOLINT(modernize-use-nullptr)
  void Add(char character, Site site);
  Excerpt Part(size_t start, size_t length = std::string::npos) const;
  // Without white space at its ends.
  Excerpt Trimmed() const;

  std::string text;
  std::vector<Site> slashes;
};

struct Directive {
  std::string keyword;
  Excerpt rest;
};

bool IsIdentifierPart(char character);
std::vector<Directive> FindDirectives(std::string& source);

}  // namespace clutch::client

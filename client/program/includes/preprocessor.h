// Macro expansion, by Boost.Wave.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace clutch::client {

struct Preprocessed {
  // Nothing after an error.
  std::optional<std::string> text;
  // The macros that were expanded, in order, also before an error.
  std::vector<std::string> expanded;
  // The tokens that took the place of macros, pasted ones among them.
  std::set<std::string> produced;
  // The expansion was given up as too large.
  bool too_large = false;
};

// `source` may have #define lines, and no other directives.
Preprocessed Preprocess(const std::string& source);

}  // namespace clutch::client

// Every definition of every macro in a build, and the names of files that they can spell.
//
// Only the worker's compiler knows which conditions hold. So an operand is expanded with each
// choice among the definitions of the macros that it comes to use.
#pragma once

#include <map>
#include <set>

#include "absl/status/statusor.h"
#include "client/includes/directives.h"

namespace clutch::client {

class Macros {
 public:
  // Starts with the values that a compiler may give to OpenCL's own macros.
  Macros();

  // Takes what follows #define.
  void Define(const Excerpt& definition);
  size_t definition_count() const { return definition_count_; }

  // The names that an #include's operand can stand for.
  absl::StatusOr<std::vector<Excerpt>> NamesOf(const Excerpt& operand);
  // The names that a condition can ask __has_include for.
  absl::StatusOr<std::vector<Excerpt>> NamesTestedBy(const Excerpt& condition);

 private:
  struct Definition {
    Excerpt line;
    bool takes_arguments;
  };
  // Each macro's definitions, as lines for the preprocessor. An empty one leaves it undefined.
  using Choices = std::map<std::string, std::vector<std::string>>;

  absl::StatusOr<std::vector<Excerpt>> Expansions(const Excerpt& text);
  Choices ChoicesFor(const Excerpt& text);
  std::set<std::string> ReachableFrom(const std::string& text) const;
  std::string Encode(const Excerpt& excerpt);
  Excerpt Decode(std::string_view text) const;

  std::map<std::string, std::vector<Definition>> definitions_;
  size_t definition_count_ = 0;
  // __has_include, and the macros that lead to it, as of `testers_known_at_` definitions.
  std::set<std::string> testers_ = {"__has_include", "__has_include_next"};
  size_t testers_known_at_ = 0;
  std::vector<Site> sites_;
  size_t expansions_ = 0;
};

}  // namespace clutch::client

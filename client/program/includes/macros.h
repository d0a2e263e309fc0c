// Every definition of every macro in a build, and the names of files that they can spell.
//
// Only the worker's compiler knows which conditions hold. So an operand is expanded with each
// choice among the definitions of the macros that it comes to use.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "client/program/includes/directives.h"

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
    auto operator<=>(const Definition&) const = default;  // NOLINT(modernize-use-nullptr)

    // Those without come first, since they show at once whether the name is used.
    bool takes_arguments;
    Excerpt line;
  };
  // Each macro's definitions, as lines for the preprocessor. An empty one leaves it undefined.
  using Choices = std::map<std::string, std::vector<std::string>>;

  absl::StatusOr<std::vector<Excerpt>> Expansions(const Excerpt& text);
  // Nothing if pasting has made the name of a further macro, which is then among the choices.
  absl::StatusOr<std::optional<std::vector<Excerpt>>> TryExpansions(const Excerpt& text,
                                                                    Choices& choices);
  // Adds the macros that the text names, and those that they name. Returns whether any is new.
  bool AddChoices(const std::string& text, Choices& choices);
  std::string Encode(const Excerpt& excerpt);
  Excerpt Decode(std::string_view text) const;

  std::map<std::string, std::set<Definition>> definitions_;
  size_t definition_count_ = 0;
  // __has_include, and the macros that lead to it, as of `testers_known_at_` definitions.
  std::set<std::string> testers_ = {"__has_include", "__has_include_next"};
  size_t testers_known_at_ = 0;
  // Until the next new definition.
  std::map<Excerpt, std::vector<Excerpt>> known_expansions_;
  std::vector<Site> sites_;
  size_t expansions_ = 0;
};

}  // namespace clutch::client

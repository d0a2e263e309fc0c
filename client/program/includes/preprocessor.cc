#include "client/program/includes/preprocessor.h"

// Wave prints the days from its first release to this date into a fixed buffer. Bazel redacts the
// date, which would overflow it.
// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __DATE__
#undef __TIME__
#define __DATE__ "Jan 10 2020"
#define __TIME__ "00:00:00"
// NOLINTEND(bugprone-reserved-identifier)

// GCC warns of these in Boost's own headers, once they are inlined.
#pragma GCC diagnostic ignored "-Wdangling-pointer="
#pragma GCC diagnostic ignored "-Wformat-overflow"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"

#include <boost/wave.hpp>
#include <boost/wave/cpplexer/cpp_lex_iterator.hpp>
#include <boost/wave/cpplexer/cpp_lex_token.hpp>
#include <boost/wave/cpplexer/re2clex/cpp_re2c_lexer.hpp>
#include <boost/wave/grammars/cpp_chlit_grammar.hpp>
#include <boost/wave/grammars/cpp_defined_grammar.hpp>
#include <boost/wave/grammars/cpp_expression_grammar.hpp>
#include <boost/wave/grammars/cpp_grammar.hpp>
#include <boost/wave/grammars/cpp_has_include_grammar.hpp>
#include <boost/wave/grammars/cpp_intlit_grammar.hpp>
#include <mutex>

namespace clutch::client {
namespace {

namespace wave = boost::wave;

// Far more than a file's name needs. They bound the depth of Wave's recursion and its memory.
constexpr size_t kMaxExpansions = 256;
constexpr size_t kMaxTokens = 8192;

struct Hooks : wave::context_policies::default_preprocessing_hooks {
  explicit Hooks(Preprocessed& result) : result(result) {}

  // NOLINTBEGIN(bugprone-*): Wave calls these by name.
  template <typename Context, typename Token, typename... Rest>
  bool expanding_function_like_macro(const Context&, const Token& name, const Rest&...) {
    result.expanded.emplace_back(name.get_value().c_str());
    Limit(result.expanded.size() > kMaxExpansions);
    return false;
  }
  template <typename... Arguments>
  bool expanding_object_like_macro(const Arguments&... arguments) {
    return expanding_function_like_macro(arguments...);
  }
  template <typename Context, typename Tokens>
  void expanded_macro(const Context&, const Tokens& tokens) {
    Limit(tokens.size() > kMaxTokens);
    for (const auto& token : tokens) result.produced.emplace(token.get_value().c_str());
  }
  // NOLINTEND(bugprone-*)

  void Limit(bool passed) {
    result.too_large |= passed;
    if (passed) throw std::length_error("");
  }

  Preprocessed& result;
};

using Lexer = wave::cpplexer::lex_iterator<wave::cpplexer::lex_token<>>;
using WaveContext = wave::context<std::string::const_iterator, Lexer,
                                  wave::iteration_context_policies::load_file_to_string, Hooks>;

}  // namespace

Preprocessed Preprocess(const std::string& source) {
  // Wave's grammars are static.
  static constinit std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  Preprocessed result;
  try {
    WaveContext context(source.begin(), source.end(), "/source", Hooks(result));
    context.set_language(static_cast<wave::language_support>(
        (wave::support_cpp2a & ~wave::support_option_has_include) |
        wave::support_option_prefer_pp_numbers | wave::support_option_no_character_validation));
    std::string text;
    for (const auto& token : context) text += token.get_value().c_str();
    result.text = std::move(text);
  } catch (const wave::cpp_exception&) {
  } catch (const wave::cpplexer::cpplexer_exception&) {
  } catch (const std::length_error&) {
  }
  return result;
}

}  // namespace clutch::client

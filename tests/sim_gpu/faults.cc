#include "tests/sim_gpu/faults.h"

#include <map>
#include <mutex>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/sim_gpu/settings.h"

namespace clutch::sim {
namespace {

struct Rule {
  bool Matches(std::string_view name, size_t actual_size) const {
    const bool named =
        call.ends_with('*') ? name.starts_with(call.substr(0, call.size() - 1)) : name == call;
    return named && (size == 0 || static_cast<size_t>(size) == actual_size);
  }

  std::string call;
  int64_t size = 0, skip = 0, times = INT64_MAX, refuse = 0, fail = 0, stall = 0, delay = 0;
};

std::vector<Rule> ParseRules(const std::string& text) {
  const std::map<std::string, int64_t Rule::*> fields = {
      {"size", &Rule::size},  {"skip", &Rule::skip},   {"times", &Rule::times},
      {"fail", &Rule::fail},  {"stall", &Rule::stall}, {"refuse", &Rule::refuse},
      {"delay", &Rule::delay}};
  std::vector<Rule> rules;
  for (const absl::string_view line : absl::StrSplit(text, ';', absl::SkipWhitespace())) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" =\n"), absl::SkipEmpty());
    Rule& rule = rules.emplace_back(Rule{words.front()});
    for (size_t i = 1; i < words.size(); i += 2) {
      if (i + 1 == words.size() || !fields.contains(words[i]) ||
          !absl::SimpleAtoi(words[i + 1], &(rule.*fields.at(words[i])))) {
        Crash("cannot read the rule " + std::string(line));
      }
    }
  }
  return rules;
}

constinit std::mutex rules_mutex;

std::vector<Rule>& Rules() {
  static auto& rules = *new std::vector(ParseRules(TheSettings().faults));
  return rules;
}

}  // namespace

void SetFaults(const std::string& rules) {
  const std::lock_guard lock(rules_mutex);
  Rules() = ParseRules(rules);
}

Fault Inject(std::string_view call, size_t size) {
  Fault fault;
  std::chrono::milliseconds stall = {};
  std::unique_lock lock(rules_mutex);
  for (Rule& rule : Rules()) {
    if (!rule.Matches(call, size) || rule.skip-- > 0 || rule.times-- <= 0) continue;
    if (rule.refuse != 0) fault.refusal = rule.refuse;
    if (rule.fail != 0) fault.failure = rule.fail;
    fault.duration += std::chrono::milliseconds(rule.delay);
    stall += std::chrono::milliseconds(rule.stall);
  }
  lock.unlock();
  std::this_thread::sleep_for(stall);
  return fault;
}

}  // namespace clutch::sim

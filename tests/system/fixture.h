// Tests of whole daemons, with real clients in processes of their own.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/site.h"

namespace clutch::test {

using testing::HasSubstr;
using testing::Not;

// Ids that no account has, so that their tenants are named by number.
inline constexpr uid_t kAlice = 61001;
inline constexpr uid_t kBob = 61002;

#define NEEDS_ROOT() \
  if (geteuid() != 0) GTEST_SKIP() << "needs root"

class System : public testing::Test, protected Site {
 protected:
  void TearDown() override {
    if (!daemon) return;
    EXPECT_THAT(daemon->errors(), Not(HasSubstr("Sanitizer")));
    if (HasFailure()) std::fputs(daemon->errors().c_str(), stderr);
  }

  static testing::AssertionResult Solves(const Command& command) {
    const Outcome outcome = RunToEnd(command);
    if (outcome.status == 0 && outcome.output.contains("solved"))
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << outcome.status << ": " << outcome.output << outcome.errors;
  }
  Command Solve(std::optional<uid_t> uid = {}) const { return Actor({"solve", "3", "1024"}, uid); }

  static testing::AssertionResult Says(const Command& command, int status,
                                       const std::string& text) {
    const Outcome outcome = RunToEnd(command);
    if (outcome.status == status && (outcome.output + outcome.errors).contains(text))
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << outcome.status << ": " << outcome.output << outcome.errors;
  }
  testing::AssertionResult Does(const Strings& arguments, const std::string& text = "") const {
    return Says(Clutch(arguments), 0, text);
  }
  testing::AssertionResult Refuses(const Strings& arguments, const std::string& why) const {
    return Says(Clutch(arguments), 1, why);
  }

  // The number that follows the word.
  static double NumberAfter(const std::string& text, const std::string& word) {
    return std::stod(text.substr(text.find(word) + word.size()));
  }
  static std::string IdOf(const Json& job) { return job.at("id").dump(); }
};

}  // namespace clutch::test

#include "daemon/config/config.h"

#include <gmock/gmock.h>

namespace clutch::daemon {
namespace {

TEST(Config, ATenantInheritsTheDefaultsThatItDoesNotSet) {
  for (const std::string text :
       {"[tenant.a]\nmemory = 'unlimited'\nweight = 3\n[tenant.default]\nmemory = "
        "'2g'\nkernel_timeout = '1m30s'",
        "\xef\xbb\xbf[tenant.default]\r\nmemory=\"2 GiB\" \r\nkernel_timeout='90 "
        "s'\r\n\r\n[tenant.\"a\"]\r\nmemory='None'\r\nweight='3'"}) {
    const absl::StatusOr<Config> config = ParseConfig(text, "file");
    ASSERT_TRUE(config.ok()) << config.status();
    EXPECT_EQ(config->QuotaOf("b").memory, uint64_t{2} << 30);
    EXPECT_EQ(config->QuotaOf("a").memory, std::nullopt);
    EXPECT_EQ(config->QuotaOf("a").weight, 3);
    EXPECT_EQ(config->QuotaOf("a").kernel_timeout, std::chrono::seconds(90));
  }
  EXPECT_TRUE(ParseConfig("", "file")->sandbox);
}

TEST(Config, GroupsComeBetweenTheDefaultsAndATenantsOwnInTheFilesOrder) {
  const absl::StatusOr<Config> config = ParseConfig(
      "[tenant.a]\njobs = 1\n[group.staff]\njobs = 2\nweight = 2\npriority = ' High'\n"
      "[group.lab]\nweight = 3\ndevices = [1, '3']\n[tenant.default]\nweight = 4\nmemory = '1g'",
      "file");
  ASSERT_TRUE(config.ok()) << config.status();
  const Quota member = config->QuotaOf("a", {"lab", "staff"});
  EXPECT_EQ(std::tie(member.jobs, member.weight, member.priority, member.devices, member.memory),
            std::tuple(1U, 3, Priority::kHigh, 0b101U, 1U << 30));
  EXPECT_EQ(config->QuotaOf("a").weight, 4);
  EXPECT_EQ(config->QuotaOf("b", {"staff"}).jobs, 2U);
}

TEST(Config, AMistakeNamesItsLineAndKey) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"[tenant.a]\nmemory = 512",
       "file: line 2: tenant.a.memory: expected a size of at least 1MiB"},
      {"[tenant.a]\n\nmemory = 512MiB", "file: line 3: memory = 512MiB: not valid TOML"},
      {"[tenant.a]\nkernel_timeout = 30",
       "line 2: tenant.a.kernel_timeout: expected a duration with its unit"},
      {"[tenant.a]\njobs = -1", "line 2: tenant.a.jobs: expected a whole number"},
      {"[tenant.a]\nweight = nan", "line 2: tenant.a.weight"},
      {"[group.a]\npriority = 1", "line 2: group.a.priority: expected \"low\""},
      {"[tenant.a]\ndevices = [0]", "they begin at 1"},
      {"[tenant.first.last]", "line 1: tenant.first.last: unknown key"},
      {"memory = '1g'", "line 1: memory: unknown"},
      {"[tls]\nkey = '/k'", "line 1: tls: needs all"}};
  for (const auto& [text, message] : mistakes)
    EXPECT_THAT(ParseConfig(text, "file").status().ToString(), testing::HasSubstr(message));
}

}  // namespace
}  // namespace clutch::daemon

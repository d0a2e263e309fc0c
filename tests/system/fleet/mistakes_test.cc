// Mistakes in setting up are named, and damage heals.
#include "tests/system/fleet/fixture.h"

namespace clutch::test {
namespace {

class Mistakes : public Fleet {};

TEST_F(Mistakes, NamesAreTakenAsMeantAndThoseOfNobodyAreWarnedOf) {
  ASSERT_TRUE(StartRemote());
  for (const char* name : {"laptop", "Ann", "ann"})
    ASSERT_TRUE(Does({"grant", name, "--out", Credential(name)}));
  ASSERT_TRUE(
      StartRemote("[tenant.Default]\nmemory = '64MiB'\n[tenant.' LapTop ']\nmemory = "
                  "'32MiB'\n[tenant.Ann]\nmemory = '16MiB'\n"
                  "[tenant.no-such-user]\njobs = 1\n[group.no-such-group]\njobs = 1\n"));
  EXPECT_TRUE(Says(Actor({"hold", "1"}), 0, "device 64 MiB"));
  EXPECT_TRUE(Says(Remotely(Actor({"hold", "1"}), "laptop"), 0, "device 32 MiB"));
  EXPECT_TRUE(Says(Remotely(Actor({"hold", "1"}), "Ann"), 0, "device 16 MiB"));
  EXPECT_TRUE(Says(Remotely(Actor({"hold", "1"}), "ann"), 0, "device 64 MiB"));
  for (const std::string& said : {daemon->errors(), RunToEnd(DaemonCommand({"--check"})).errors,
                                  RunToEnd(Clutch({"doctor"})).output}) {
    EXPECT_THAT(said, HasSubstr("line 7: [tenant.no-such-user] applies to nobody"));
    EXPECT_THAT(said, HasSubstr("line 9: [group.no-such-group] applies to nobody"));
    EXPECT_THAT(said, Not(testing::ContainsRegex("Default|LapTop|tenant.Ann")));
  }
}

TEST_F(Mistakes, AReloadNamesTheSettingsThatNeedARestart) {
  ASSERT_TRUE(Start());
  Configure("[daemon]\nmetrics_listen = '127.0.0.1:0'\nmax_jobs = 9");
  daemon->Signal(SIGHUP);
  ASSERT_TRUE(daemon->Await("reloaded"));
  EXPECT_THAT(daemon->errors(),
              HasSubstr("daemon.metrics_listen has changed, and needs `clutch restart`"));
  EXPECT_THAT(daemon->errors(), Not(testing::ContainsRegex("max_jobs|socket_group")));
  EXPECT_TRUE(Does({"doctor"}, "daemon.metrics_listen has changed"));
}

TEST_F(Mistakes, ADaemonWithNoDeviceSaysSoToPrograms) {
  ASSERT_TRUE(Start("", {"--driver", "libabsent.so"}));
  for (const std::string& said : {daemon->errors(), RunToEnd(Solve()).errors})
    EXPECT_THAT(said,
                testing::AllOf(HasSubstr("there is no OpenCL device"), HasSubstr("libabsent.so")));
}

TEST_F(Mistakes, APrivateDaemonSaysSoAndNeverStandsInForTheSystems) {
  NEEDS_ROOT();
  const auto after = [&](const std::string& setup, const Strings& arguments) {
    Command command = OnLaptop(Clutch(arguments));
    command.arguments.insert(command.arguments.begin(),
                             {"unshare", "--mount", "sh", "-ec",
                              "mount -t tmpfs none /run; " + setup + R"(; exec "$@")", "-"});
    return command;
  };
  EXPECT_TRUE(Says(after("true", {"run", "true"}), 0, "a private one serves"));
  EXPECT_TRUE(
      Says(after("mkdir /run/clutch", {"run", "true"}), 125, "the system's daemon is down"));
  EXPECT_TRUE(Says(after("mkdir /run/clutch", {"bench"}), 3, "the system's daemon is down"));
  EXPECT_TRUE(Says(after("mkdir /run/clutch", {"run", "--private", "true"}), 0, ""));
}

TEST_F(Mistakes, ADamagedBuildCacheHealsItself) {
  const auto cut = [&](const std::string& extension, int percent_left) {
    for (const fs::path& file : fs::recursive_directory_iterator(state / "cache")) {
      if (file.extension() == extension)
        fs::resize_file(file, fs::file_size(file) * percent_left / 100);
    }
  };
  ASSERT_TRUE(Start("[worker]\nwarm = 0"));
  ASSERT_TRUE(Solves(Solve()));
  // PoCL then builds a program with no kernels.
  cut(".bc", 0);
  EXPECT_TRUE(Solves(Solve()));

  Process bystander(Actor({"busy"}));
  ASSERT_TRUE(bystander.Await("busy"));
  cut(".bc", 50);
  EXPECT_THAT(RunToEnd(Solve()).errors, HasSubstr("ended: its worker"));
  EXPECT_TRUE(Solves(Solve()));
  EXPECT_EQ(bystander.Finish(), 0);
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::none_of(fs::directory_iterator(state / "cache"),
                                [](const fs::path& path) { return path.extension() == ".old"; });
  }));
}

}  // namespace
}  // namespace clutch::test

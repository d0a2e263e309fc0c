// The CLI, metrics, and the ICD as a guest in other programs.
#include "tests/support/link.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

class Operation : public System {
 protected:
  Command WithoutDaemon(Command command) const {
    command.environment = {{"CLUTCH_SERVERS", ""}, {"XDG_CACHE_HOME", folder.path()}};
    return command;
  }
};

TEST_F(Operation, RunPassesOnArgumentsSignalsAndStatusAndItsPrivateDaemonEnds) {
  const Outcome outcome = RunToEnd(
      WithoutDaemon(Clutch({"run", "--", "sh", "-c", "echo \"$CLUTCH_SERVERS|$1|$2|$3\"; exit 7",
                            "-", "[a,b]", "", "--json"})));
  EXPECT_EQ(outcome.status, 7);
  EXPECT_THAT(outcome.output, HasSubstr("|[a,b]||--json"));
  const fs::path private_socket = outcome.output.substr(5, outcome.output.find('|') - 5);
  EXPECT_TRUE(Eventually([&] { return !fs::exists(private_socket.parent_path()); }));
  EXPECT_EQ(RunToEnd(Clutch({"run", "sh", "-c", "kill -TERM $$"})).status, 128 + SIGTERM);
  EXPECT_EQ(RunToEnd(Clutch({"run", "--", "no-such-program"})).status, 127);
}

TEST_F(Operation, ProgramsWorkWithClosedStreams) {
  ASSERT_TRUE(Start());
  EXPECT_EQ(
      RunToEnd(Clutch({"run", "--", "sh", "-c", (Prefix() / "bin/actor solve 50 64 <&- >&- 2>&-")}))
          .status,
      0);
}

TEST_F(Operation, TheIcdSitsBesideAnotherDriverAndIsSilentWithoutADaemon) {
  std::ofstream(folder.path() / "clutch.icd")
      << (Prefix() / "lib/clutch/libclutch_icd.so").string();
  std::ofstream(folder.path() / "pocl.icd") << "libpocl.so.2";
  Command list = {{Prefix() / "bin/actor", "platforms"},
                  {{"OCL_ICD_VENDORS", folder.path()}, {"CLUTCH_SERVERS", ""}}};
  const Outcome alone = RunToEnd(list);
  EXPECT_THAT(alone.output, HasSubstr("platforms 1"));
  EXPECT_THAT(alone.errors, Not(HasSubstr("clutch:")));
  ASSERT_TRUE(Start());
  list.environment["CLUTCH_SERVERS"] = "unix:" + socket;
  EXPECT_THAT(RunToEnd(list).output, HasSubstr("platforms 2"));
  EXPECT_TRUE(Query({"ps", "--all"})["jobs"].empty());
}

TEST_F(Operation, TheIcdExportsOnlyTheLoadersEntryPoints) {
  EXPECT_EQ(
      RunToEnd({{"nm", "-D", "--defined-only", "-j", Prefix() / "lib/clutch/libclutch_icd.so"}})
          .output,
      "clGetExtensionFunctionAddress\nclGetPlatformInfo\nclIcdGetPlatformIDsKHR\n");
  Configure("");
  EXPECT_THAT(
      RunToEnd(DaemonCommand({"--driver", Prefix() / "lib/clutch/libclutch_icd.so"})).errors,
      HasSubstr("Clutch's own ICD"));
}

TEST_F(Operation, TheIcdHasNeitherGrpcNorOpenSsl) {
  const std::string icd = Prefix() / "lib/clutch/libclutch_icd.so";
  const std::string contents =
      RunToEnd({{"ldd", icd}}).output + RunToEnd({{"nm", "-C", icd}}).output;
  EXPECT_THAT(contents, HasSubstr("clutch::client::Session"));
  for (const char* name : {"grpc_", "grpc::", "libgrpc", "SSL_", "libssl", "libcrypto"})
    EXPECT_EQ(contents.find(name), std::string::npos) << name;
}

TEST_F(Operation, AMillionLaunchesGrowNeitherSideAndAnIdleDaemonIsSmall) {
  if (!kMemoryIsMeasurable) GTEST_SKIP();
  ASSERT_TRUE(Start());
  EXPECT_LT(ResidentKib(daemon->pid()), 30'000);
  Process client(Actor({"launches", "1000000"}));
  ASSERT_TRUE(client.Await("warm"));
  const int worker = AwaitJob(client, "idle").at("worker_pid");
  const int64_t before[] = {ResidentKib(client.pid()), ResidentKib(worker)};
  client.Signal(SIGUSR1);
  ASSERT_TRUE(client.Await("done"));
  EXPECT_LT(ResidentKib(client.pid()) - before[0], 4096);
  EXPECT_LT(ResidentKib(worker) - before[1], 4096);
}

TEST_F(Operation, InspectShowsWhatAJobIsDoingAndWaitsFor) {
  ASSERT_TRUE(Start());
  Process stuck(Actor({"stuck"}));
  ASSERT_TRUE(stuck.Await("stuck"));
  const std::string id = IdOf(AwaitJob(stuck, "waiting"));
  // The client reports what it holds only now and then.
  Json detail;
  Eventually([&] {
    detail = Query({"inspect", id})["detail"];
    return detail["queues"][0]["blocked"] == "churn";
  });
  EXPECT_EQ(detail["queues"][0]["blocked"], "churn");
  EXPECT_THAT(detail["queues"][0]["waits_for"], HasSubstr("user event"));
  EXPECT_EQ(detail["kernels"][0]["launches"], 3);
  EXPECT_EQ(detail["buffers"][0]["zero_copy"], true);
  EXPECT_EQ(detail["bytes_from_device"], 1 << 20);
  EXPECT_THAT(RunToEnd(Clutch({"inspect", id})).output,
              testing::AllOf(HasSubstr("a_typo"), HasSubstr("1 MiB"), Not(HasSubstr("\033"))));

  Process endless(Actor({"doomed", "spin"}));
  EXPECT_EQ(
      Query({"inspect", IdOf(AwaitJob(endless, "running"))})["detail"]["queues"][0]["running"],
      "spin");
}

TEST_F(Operation, UsersTextStaysText) {
  ASSERT_TRUE(StartRemote());
  Command command = Actor({"solve", "1", "64", "0", "\033[2J\nforged\xff"});
  EXPECT_TRUE(Solves(command));
  EXPECT_THAT(RunToEnd(Clutch({"ps", "--all"})).output, HasSubstr("\\x1b[2J\\x0aforged"));
  EXPECT_EQ(RunToEnd(Clutch({"grant", "two\nlines", "--out", folder.path() / "x.pem"})).status, 2);
  ASSERT_EQ(RunToEnd(Clutch({"grant", "../up", "--out", folder.path() / "odd.pem"})).status, 0);
  EXPECT_TRUE(Solves(Remotely(Solve(), "odd")));
  EXPECT_TRUE(fs::exists(state / "cache/%2e%2e%2fup"));
}

TEST_F(Operation, TraceRecordsARunningJob) {
  ASSERT_TRUE(Start());
  Process busy(Actor({"busy"}));
  ASSERT_TRUE(busy.Await("busy"));
  const fs::path file = folder.path() / "trace.json";
  ASSERT_EQ(
      RunToEnd(Clutch({"trace", IdOf(Jobs().at(0)), "--duration", "500ms", "--out", file})).status,
      0);
  const Json events = Json::parse(*ReadFile(file, 1 << 30))["traceEvents"];
  EXPECT_GT(std::ranges::count_if(events,
                                  [](const Json& event) {
                                    return event["ph"] == "X" && event["name"] == "add" &&
                                           event["dur"] > 0;
                                  }),
            10);
  EXPECT_EQ(busy.Finish(), 0);
}

TEST_F(Operation, TopShowsSortsAndKillsInATerminal) {
  ASSERT_TRUE(Start());
  Process small(Actor({"hold", "1"}));
  AwaitJob(small, "idle");
  Process large(Actor({"hold", "9"}));
  ASSERT_TRUE(large.Await("holding"));
  const auto tmux = [&](Strings words) {
    Command command = Clutch({});
    command.arguments = {"tmux", "-u", "-S", folder.path() / "tmux"};
    command.arguments.insert(command.arguments.end(), words.begin(), words.end());
    return RunToEnd(command);
  };
  const auto shows = [&](const char* pattern) {
    return Eventually([&] {
      return testing::Matches(testing::ContainsRegex(pattern))(tmux({"capture-pane", "-p"}).output);
    });
  };
  ASSERT_EQ(
      tmux({"new-session", "-d", "-x", "140", "-y", "24", Prefix() / "bin/clutch", "top"}).status,
      0);
  EXPECT_TRUE(shows("load .*hold 1.*hold 9"));
  tmux({"send-keys", "s", "s", "Up", "k"});
  EXPECT_TRUE(shows("hold 9.*hold 1.*Kill job 2"));
  tmux({"send-keys", "y"});
  EXPECT_TRUE(large.Await("killed by"));
  tmux({"send-keys", "q"});
  EXPECT_TRUE(Eventually([&] { return tmux({"has-session"}).status != 0; }));
  tmux({"kill-server"});
  EXPECT_EQ(RunToEnd(Clutch({"top"})).status, 2);
}

TEST_F(Operation, DoctorAndBenchRunKernels) {
  const Outcome absent = RunToEnd(Clutch({"doctor"}));
  EXPECT_EQ(absent.status, 1);
  EXPECT_THAT(absent.output, HasSubstr("fix: start the daemon"));
  EXPECT_EQ(RunToEnd(Clutch({"ps"})).status, 3);
  ASSERT_TRUE(Start());
  const Json diagnosis = Query({"doctor"});
  EXPECT_EQ(diagnosis["healthy"], true);
  EXPECT_EQ(diagnosis["checks"].back()["name"], "kernel");
  const Json device = Query({"bench", "--max-size", "64KiB"})["devices"].at(0);
  EXPECT_GT(device["launch_latency_us"], 0);
  EXPECT_EQ(device["transfers"].size(), 6U);
}

TEST_F(Operation, DoctorShowsTheLogOfAFailedBuild) {
  ASSERT_TRUE(Start("[worker.environment]\nPOCL_EXTRA_BUILD_FLAGS = '-Dget_global_id=absent'"));
  const Outcome outcome = RunToEnd(Clutch({"doctor"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, testing::ContainsRegex("a build failed.*absent"));
}

TEST_F(Operation, ADriverFindsItsFilesUnderAPrefixOfItsOwn) {
  namespace fs = std::filesystem;
  const fs::path prefix = folder.path() / "a [user's] prefix";
  for (const char* part : {"lib/vendor", "share/pocl", "share/keyrings"})
    fs::create_directories(prefix / part);
  fs::copy(Prefix() / "libsim_gpu.so", prefix / "lib/vendor");
  ASSERT_TRUE(Start("", {"--driver", prefix / "lib/vendor/libsim_gpu.so"}));
  Process client(Actor({"hold", "1"}));
  ASSERT_TRUE(client.Await("holding"));
  const fs::path inside = "/proc/" + AwaitJob(client, "idle").at("worker_pid").dump() + "/root";
  EXPECT_TRUE(fs::exists(inside / prefix.relative_path() / "share/pocl"));
  EXPECT_FALSE(fs::exists(inside / prefix.relative_path() / "share/keyrings"));
}

TEST_F(Operation, MetricsPassPromtool) {
  const std::string address = absl::StrCat("127.0.0.1:", FreePort());
  ASSERT_TRUE(StartRemote("[daemon]\nmetrics_listen = '" + address + "'"));
  EXPECT_TRUE(Solves(Remotely(Solve(), "a\"b\\c")));
  const std::string fetch = "curl -sf --noproxy '*' http://" + address + "/metrics";
  EXPECT_THAT(
      RunToEnd({{"sh", "-c", fetch}}).output,
      testing::AllOf(HasSubstr(R"(clutch_tenant_launches_total{tenant="a\"b\\c"} 3)"),
                     HasSubstr("clutch_device_up{device=\"1\""), Not(HasSubstr("temperature"))));
  const Outcome checked = RunToEnd({{"sh", "-c", fetch + " | promtool check metrics"}});
  EXPECT_EQ(checked.status, 0) << checked.errors;
}

TEST_F(Operation, HealthAndReflectionAnswer) {
  ASSERT_TRUE(Start());
  const Outcome outcome = RunToEnd({{"/usr/bin/python3", "-c", R"(
import grpc, sys
channel = grpc.insecure_channel("unix:" + sys.argv[1])
print(channel.unary_unary("/grpc.health.v1.Health/Check")(b"").hex())
list_services = b"\x3a\x00"
print(next(channel.stream_stream("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")(iter([list_services]))))
)",
                                     socket}});
  // Field 1 is SERVING.
  EXPECT_THAT(outcome.output,
              testing::AllOf(testing::StartsWith("0801\n"), HasSubstr("clutch.wire.Admin"),
                             HasSubstr("clutch.wire.Jobs")));
}

}  // namespace
}  // namespace clutch::test

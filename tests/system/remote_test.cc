#include <random>

#include "absl/strings/str_replace.h"
#include "tests/support/link.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

class Remote : public System {};

TEST_F(Remote, ACredentialWorksAtAnyAddressAndAfterARestart) {
  ASSERT_TRUE(StartRemote());
  Command solve = Remotely(Solve());
  solve.environment["CLUTCH_SERVERS"] = absl::StrCat("localhost:", port);
  EXPECT_TRUE(Solves(solve));
  for (const fs::path& secret : {state / "authority.pem", folder.path() / "laptop.pem"}) {
    EXPECT_EQ(fs::status(secret).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  // As mail and Windows leave it.
  const std::string pem = *ReadFile(folder.path() / "laptop.pem");
  std::ofstream(folder.path() / "laptop.pem")
      << "\xef\xbb\xbf" << absl::StrReplaceAll(pem, {{"\n", "\r\n"}});
  ASSERT_TRUE(StartRemote());
  EXPECT_TRUE(Solves(solve));
}

TEST_F(Remote, EachBadCredentialIsNamedForWhatItIs) {
  ASSERT_TRUE(StartRemote());
  Site other;
  ASSERT_TRUE(other.StartRemote());
  const std::string foreign = other.Remotely({}).environment["CLUTCH_CREDENTIALS"];
  const std::string expired = folder.path() / "brief.pem";
  ASSERT_EQ(RunToEnd(Clutch({"grant", "brief", "--out", expired, "--valid-for", "1s"})).status, 0);
  std::this_thread::sleep_for(1100ms);
  const std::pair<std::string, std::string> cases[] = {
      {"", "is missing"},
      {foreign, "is foreign"},
      {expired, "expired on"},
      {socket + ".absent", "No such file"},
      {folder.path() / "config.toml", "is not a credential"}};
  Command ps = Remotely(Clutch({"ps"}));
  const std::string good = ps.environment["CLUTCH_CREDENTIALS"];
  for (const auto& [file, cause] : cases) {
    ps.environment["CLUTCH_CREDENTIALS"] = file;
    const Outcome outcome = RunToEnd(ps);
    EXPECT_EQ(outcome.status, 5);
    EXPECT_THAT(outcome.errors, HasSubstr(cause));
  }
  ps.environment["CLUTCH_CREDENTIALS"] = foreign + ", " + good;
  EXPECT_EQ(RunToEnd(ps).status, 0);
}

TEST_F(Remote, RevocationEndsJobsAtOnceAndSurvivesARestart) {
  ASSERT_TRUE(StartRemote());
  Process job(Remotely(Actor({"doomed", "spin"})));
  ASSERT_TRUE(job.Await("launched"));
  EXPECT_EQ(Query({"revoke", "laptop"})["jobs_ended"], 1);
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_THAT(job.errors(), HasSubstr("revoked"));
  ASSERT_TRUE(StartRemote());
  EXPECT_THAT(RunToEnd(Remotely(Solve())).errors, HasSubstr("was revoked"));
  fs::remove(folder.path() / "laptop.pem");
  EXPECT_TRUE(Solves(Remotely(Solve())));
}

TEST_F(Remote, TheCliHasItsCredentialsRightsAndQuotasApply) {
  ASSERT_TRUE(StartRemote("[tenant.laptop]\nmemory = '64MiB'"));
  Process job(Remotely(Actor({"hold", "48"})));
  ASSERT_TRUE(job.Await("holding"));
  EXPECT_THAT(RunToEnd(Remotely(Actor({"hold", "48"}))).output, HasSubstr("error -4"));
  const Json listed = AwaitJob(job, "idle");
  EXPECT_THAT(listed.at("address"), HasSubstr("127.0.0.1:"));
  EXPECT_EQ(RunToEnd(Remotely(Clutch({"kill", IdOf(listed)}), "desktop")).status, 4);
  EXPECT_EQ(RunToEnd(Remotely(Clutch({"revoke", "desktop"}))).status, 5);
  EXPECT_EQ(RunToEnd(Remotely(Clutch({"kill", IdOf(listed)}))).status, 0);
}

TEST_F(Remote, TheOperatorsCertificatesAreUsed) {
  const std::string at = folder.path();
  ASSERT_EQ(RunToEnd({{"sh", "-ec", "cd " + at + R"(
      new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key -out $name.crt "$@"; }
      new company
      new server -CA company.crt -CAkey company.key -addext subjectAltName=IP:127.0.0.1
      new team -CA company.crt -CAkey company.key
      cat team.key team.crt company.crt > team.pem
      new team -CA company.crt -CAkey company.key -set_serial 0xabcdef
      cat team.key team.crt company.crt > lost.pem)"}})
                .status,
            0);
  ASSERT_TRUE(StartRemote(absl::StrCat("[tls]\ncertificate = '", at, "/server.crt'\nkey = '", at,
                                       "/server.key'\nclient_authority = '", at, "/company.crt'")));
  EXPECT_TRUE(Solves(Remotely(Solve(), "team")));
  EXPECT_EQ(Query({"ps", "--all"})["jobs"][0]["tenant"], "team");
  EXPECT_TRUE(Solves(Remotely(Solve(), "lost")));
  EXPECT_EQ(Query({"grants"})["grants"].size(), 2U);
  EXPECT_TRUE(Does({"revoke", "team", "--id", "ABCDEF"}));
  ASSERT_TRUE(Does({"restart"}));
  EXPECT_EQ(Query({"grants"})["grants"].size(), 1U);
  EXPECT_THAT(RunToEnd(Remotely(Solve(), "lost")).errors, HasSubstr("was revoked"));
  EXPECT_TRUE(Solves(Remotely(Solve(), "team")));
  EXPECT_EQ(RunToEnd(Clutch({"revoke", "team"})).status, 0);
  EXPECT_THAT(RunToEnd(Remotely(Solve(), "team")).errors, HasSubstr("was revoked"));
}

TEST_F(Remote, SeveralDaemonsArePlatformsAndOnesThatAreDownCostALineEach) {
  ASSERT_TRUE(StartRemote());
  const DeafPort first;
  const DeafPort second;
  Command list = Remotely(Actor({"platforms"}));
  absl::StrAppend(&list.environment["CLUTCH_SERVERS"], ",127.0.0.1:", first.port(),
                  ",unix:", socket, ",127.0.0.1:", second.port());
  const auto start = std::chrono::steady_clock::now();
  const Outcome outcome = RunToEnd(list);
  EXPECT_LT(std::chrono::steady_clock::now() - start, 3500ms)
      << "they were not contacted in parallel";
  EXPECT_THAT(outcome.output,
              testing::AllOf(HasSubstr("platforms 2"), HasSubstr("Language on 127.0.0.1"),
                             HasSubstr("Language on unix:")));
  EXPECT_EQ(std::ranges::count(outcome.errors, '\n'), 2) << outcome.errors;
}

TEST_F(Remote, DaemonsThatAreFarOrSlowAreWaitedForBesideOthers) {
  ASSERT_TRUE(StartRemote());
  const Link far(port, 250ms);
  Link slow(port);
  slow.silent = true;
  Command list = Remotely(Actor({"platforms"}), "laptop", far.port());
  Process solver(Remotely(Actor({"solve", "1", "64"}), "laptop", far.port()));
  absl::StrAppend(&list.environment["CLUTCH_SERVERS"], ",127.0.0.1:", slow.port(),
                  ",unix:", socket);
  Process lister(list);
  std::this_thread::sleep_for(3s);
  slow.silent = false;
  EXPECT_TRUE(lister.Await("platforms 3")) << lister.errors();
  EXPECT_EQ(solver.Finish(), 0) << solver.errors();
}

TEST_F(Remote, CommonPatternsTakeOneRoundTrip) {
  ASSERT_TRUE(StartRemote());
  // So long that all other costs vanish beside it.
  const Link link(port, 100ms);
  const Outcome outcome = RunToEnd(Remotely(Actor({"trips"}), "laptop", link.port()));
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  for (const char* pattern : {"step", "thousand"})
    EXPECT_EQ(static_cast<int>(NumberAfter(outcome.output, pattern) / 200), 1) << outcome.output;
}

TEST_F(Remote, MapsMoveOnlyWhatTheirFlagsNeed) {
  ASSERT_TRUE(StartRemote());
  for (const bool reads : {true, false}) {
    const Link link(port);
    ASSERT_EQ(RunToEnd(Remotely(Actor({"map", reads ? "1" : "4"}), "laptop", link.port())).status,
              0);
    EXPECT_GT(reads ? link.bytes_to_client : link.bytes_to_daemon, 16U << 20);
    EXPECT_LT(reads ? link.bytes_to_daemon : link.bytes_to_client, 100U << 10);
  }
}

TEST_F(Remote, MapsMoveOnlyWhatHasChanged) {
  ASSERT_TRUE(StartRemote());
  const Link link(port);
  const Outcome outcome = RunToEnd(Remotely(Actor({"remap"}), "laptop", link.port()));
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_LT(link.bytes_to_client, 19U << 20);
  EXPECT_LT(link.bytes_to_daemon, 2U << 20);
}

TEST_F(Remote, BulkTransfersStreamInBoundedMemoryBesideSmallCalls) {
  ASSERT_TRUE(StartRemote());
  const Outcome outcome = RunToEnd(Remotely(Actor({"bulk", "256"})));
  ASSERT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
  EXPECT_GT(NumberAfter(outcome.output, "steps"), 10);
  if (!kMemoryIsMeasurable) return;
  EXPECT_LT(NumberAfter(outcome.output, "grew"), 48 << 10);
  EXPECT_LT(std::stoi(ProcessField(daemon->pid(), "VmHWM")), 80 << 10);
}

TEST_F(Remote, TheWindowOpensOnALongLink) {
  ASSERT_TRUE(StartRemote());
  const Link link(port, 150ms);
  Process job(Remotely(Actor({"stream", "48", "random"}), "laptop", link.port()));
  // In less than a round trip, no more than a window can be sent.
  uint64_t most = 0;
  for (uint64_t before = 0; job.Running(); std::this_thread::sleep_for(280ms)) {
    const uint64_t sent = link.bytes_to_daemon;
    most = std::max(most, sent - std::exchange(before, sent));
  }
  EXPECT_EQ(job.Finish(), 0) << job.output() << job.errors();
  EXPECT_GT(most, 9U << 20);
}

TEST_F(Remote, ASlowLinkCarriesSparseDataCompressed) {
  ASSERT_TRUE(StartRemote());
  for (const std::string data : {"sparse", "random"}) {
    const Link link(port, 1ms, 12'500'000);
    const Outcome outcome = RunToEnd(Remotely(Actor({"stream", "4", data}), "laptop", link.port()));
    ASSERT_EQ(outcome.status, 0) << outcome.output << outcome.errors;
    for (const uint64_t bytes : {link.bytes_to_daemon.load(), link.bytes_to_client.load()})
      EXPECT_LT(bytes, data == "sparse" ? 1U << 20 : 4200U << 10) << data;
  }
}

TEST_F(Remote, GrpcCarriesAllOfAJobThatAsksForIt) {
  ASSERT_TRUE(StartRemote());
  Link link(port);
  link.cut_after_bytes = 1'500'000;
  Command solve = Remotely(Actor({"solve", "3", "262144"}), "laptop", link.port());
  solve.environment["CLUTCH_TRANSPORT"] = "grpc";
  EXPECT_TRUE(Solves(solve));
  EXPECT_EQ(link.cuts, 1);
  EXPECT_TRUE(Solves(Remotely(Solve())));
  const Json jobs = Query({"ps", "--all"})["jobs"];
  EXPECT_EQ(jobs[0]["carrier"], "grpc over tls");
  EXPECT_EQ(jobs[1]["carrier"], "tls");
}

TEST_F(Remote, ARevokedCredentialCannotResumeItsJob) {
  ASSERT_TRUE(StartRemote());
  Link link(port);
  Process job(Remotely(Actor({"doomed", "spin"}), "laptop", link.port()));
  ASSERT_FALSE(AwaitJob(job, "running").is_null());
  link.down = true;
  ASSERT_FALSE(AwaitJob(job, "disconnected").is_null());
  EXPECT_EQ(Query({"revoke", "laptop"})["jobs_ended"], 1);
  link.down = false;
  EXPECT_EQ(job.Finish(), 0);
  EXPECT_THAT(job.errors(), HasSubstr("the credential of laptop was revoked"));
}

TEST_F(Remote, AComputationSurvivesCutsAtRandomPoints) {
  ASSERT_TRUE(StartRemote());
  std::mt19937 random(5);
  for (const auto& [steps, words] : {std::pair("400", "64"), std::pair("32", "262144")}) {
    Link link(port);
    Process job(Remotely(Actor({"solve", steps, words}), "laptop", link.port()));
    ASSERT_TRUE(Eventually([&] { return !Jobs().empty() || !job.Running(); }));
    while (job.Running()) {
      if (link.cut_after_bytes <= 0)
        link.cut_after_bytes =
            6000 + static_cast<int64_t>(random() % (std::stoul(words) * 12 + 20'000));
      std::this_thread::sleep_for(1ms);
    }
    EXPECT_EQ(job.Finish(), 0) << job.output() << job.errors();
    EXPECT_GT(link.cuts, 3);
    ASSERT_TRUE(Eventually([&] { return Jobs().empty(); }, 40s));
  }
}

TEST_F(Remote, AfterTheGracePeriodBothSidesGiveUp) {
  ASSERT_TRUE(StartRemote("[daemon]\ngrace_period = '1s'"));
  for (const bool silently : {false, true}) {
    Link link(port);
    Process job(Remotely(Actor({"doomed", "spin"}), "laptop", link.port()));
    ASSERT_FALSE(AwaitJob(job, "running").is_null());
    (silently ? link.silent : link.down) = true;
    EXPECT_EQ(job.Finish(), 0);
    EXPECT_THAT(job.errors(), HasSubstr("connection to the daemon was lost"));
    EXPECT_TRUE(Eventually([&] { return Jobs().empty(); }));
    EXPECT_THAT(Query({"ps", "--all"})["jobs"].back()["end_reason"],
                HasSubstr("not resumed within 1s"));
  }
}

TEST_F(Remote, AStateFolderOfALaterFormatIsLeftAlone) {
  ASSERT_TRUE(StartRemote());
  daemon.reset();
  std::ofstream(state / "format") << "2\n";
  EXPECT_THAT(RunToEnd(DaemonCommand()).errors, HasSubstr("has format 2"));
}

}  // namespace
}  // namespace clutch::test

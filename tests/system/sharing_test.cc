// The sandbox, users and quotas.
#include <fcntl.h>
#include <grp.h>

#include "daemon/worker/abi/status_page.h"
#include "proto/transport/shared_memory.h"
#include "tests/system/fixture.h"

namespace clutch::test {
namespace {

namespace fs = std::filesystem;

class Sharing : public System {
 protected:
  // To do to it what a stray kernel could.
  static Mapping StatusPageOf(const Json& job) {
    for (const auto& entry :
         fs::directory_iterator("/proc/" + job.at("worker_pid").dump() + "/map_files")) {
      if (!fs::read_symlink(entry).string().contains("clutch-status")) continue;
      const Fd file(open(entry.path().c_str(), O_RDWR));
      return *Mapping::Shared({&file, 1}, fs::file_size(entry));
    }
    return {};
  }

  // Whether a recent build that holds the text waits for the tenant's next worker.
  bool RecipeWaits(const std::string& text) const {
    return !RunToEnd({{"find", state, "-path", "*/clutch-recent-builds-1/*", "-exec", "grep", "-l",
                       text, "{}", "+"}})
                .output.empty();
  }
};

TEST_F(Sharing, AWorkerHasNoPrivilegeNetworkOrFiles) {
  ASSERT_TRUE(StartRemote());
  Process client(Actor({"hold", "1"}));
  const int worker = AwaitJob(client, "idle").at("worker_pid");
  const fs::path process = "/proc/" + std::to_string(worker);
  EXPECT_FALSE(ProcessField(worker, "Uid").starts_with("0\t"));
  EXPECT_EQ(ProcessField(worker, "CapEff"), "0000000000000000");
  EXPECT_EQ(ProcessField(worker, "CapBnd"), "0000000000000000");
  EXPECT_EQ(ProcessField(worker, "NoNewPrivs"), "1");
  EXPECT_EQ(ProcessField(worker, "Seccomp"), "2");
  for (const std::string kind : {"net", "pid", "mnt", "ipc"}) {
    EXPECT_NE(fs::read_symlink(process / "ns" / kind), fs::read_symlink("/proc/self/ns/" + kind));
  }
  EXPECT_TRUE(fs::exists(state / "authority.pem"));
  for (const fs::path& hidden : {state, fs::path(socket), fs::path("/home"), fs::path("/root"),
                                 fs::path("/etc/passwd"), fs::path("/run")}) {
    EXPECT_FALSE(fs::exists(process / "root" / hidden.relative_path())) << hidden;
  }
  EXPECT_FALSE(std::ofstream(process / "root/usr/written"));
}

TEST_F(Sharing, ABuildCannotIncludeWhatOnlyTheDaemonCanRead) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start());
  const std::string secret = folder.path() / "secret.h";
  ASSERT_TRUE(WriteFileAtomically(secret, "#error swordfish\n", 0600).ok());
  const Strings build = {"build", "#include \"" + secret + "\""};
  EXPECT_THAT(RunToEnd(Actor(build, kAlice)).output,
              testing::AllOf(HasSubstr("not found"), Not(HasSubstr("swordfish"))));
  EXPECT_THAT(RunToEnd(Actor(build)).output, HasSubstr("swordfish"));
  EXPECT_TRUE(fs::exists(state / "cache" / std::to_string(kAlice)) &&
              fs::exists(state / "cache/root"));
}

TEST_F(Sharing, WithoutASandboxOnlyAPrivateDaemonRuns) {
  NEEDS_ROOT();
  const Strings unprivileged = {"setpriv", "--bounding-set", "-sys_admin"};
  launch.arguments = unprivileged;
  Configure("");
  const Outcome refused = RunToEnd(DaemonCommand());
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, HasSubstr("cannot set up the sandbox: cannot create namespaces"));
  Command alone = Solve();
  alone.arguments.insert(alone.arguments.begin(), unprivileged.begin(), unprivileged.end());
  alone.environment = {{"CLUTCH_SERVERS", ""}, {"XDG_CACHE_HOME", folder.path()}};
  EXPECT_TRUE(Solves(alone));
}

TEST_F(Sharing, UsersSeeAndKillOnlyTheirOwnJobsAndAdministratorsAll) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[daemon]\nadmin_group = 'adm'"));
  Process alice(Actor({"hold", "1"}, kAlice));
  const std::string id = IdOf(AwaitJob(alice, "idle"));
  const auto visible = [](const Command& ps) {
    return Json::parse(RunToEnd(ps).output)["jobs"].size();
  };
  EXPECT_EQ(visible(Clutch({"ps", "--json"}, kAlice)), 1U);
  EXPECT_EQ(visible(Clutch({"ps", "--all", "--json"}, kBob)), 0U);
  for (const char* verb : {"kill", "inspect"})
    EXPECT_EQ(RunToEnd(Clutch({verb, id}, kBob)).status, 4);
  EXPECT_EQ(RunToEnd(Clutch({"grant", "bob", "--out", folder.path() / "bob.pem"}, kBob)).status, 5);
  Command administrator = Clutch({"kill", id}, kBob);
  administrator.groups = {getgrnam("adm")->gr_gid};
  EXPECT_EQ(RunToEnd(administrator).status, 0);
  EXPECT_TRUE(alice.Await("killed by 61002"));
}

TEST_F(Sharing, AnOrdinaryUsersDaemonIsSandboxedAndServesThatUserAlone) {
  NEEDS_ROOT();
  launch.uid = kAlice;
  ASSERT_TRUE(Start());
  EXPECT_TRUE(Solves(Solve(kAlice)));
  EXPECT_EQ(Query({"devices"})["sandboxed"], true);
  EXPECT_EQ(RunToEnd(Clutch({"ps"}, kBob)).status, 5);
  fs::permissions(socket, fs::perms::all);
  EXPECT_THAT(RunToEnd(Clutch({"ps"}, kBob)).errors, HasSubstr("only the user who started it"));
}

TEST_F(Sharing, MemoryIsSummedOverATenantsJobs) {
  ASSERT_TRUE(Start("[tenant.default]\nmemory = '256MiB'"));
  Process first(Actor({"hold", "192"}));
  ASSERT_TRUE(first.Await("holding"));
  EXPECT_THAT(first.output(), HasSubstr("device 256 MiB"));
  EXPECT_THAT(RunToEnd(Actor({"hold", "192"})).output, HasSubstr("error -4 in clCreateBuffer"));
  if (geteuid() == 0) {
    EXPECT_EQ(RunToEnd(Actor({"hold", "192"}, kBob)).status, 0);
  }
  EXPECT_EQ(first.Finish(), 0);
  EXPECT_EQ(RunToEnd(Actor({"hold", "256"})).status, 0);
}

TEST_F(Sharing, MemoryThatIsKeptForReuseIsFreeForTheTenantsOtherJobs) {
  ASSERT_TRUE(StartSimulated("[tenant.default]\nmemory = '64MiB'"));
  ASSERT_EQ(RunToEnd(Actor({"hold", "1"})).status, 0);
  Process first(Actor({"release", "48"}));
  ASSERT_TRUE(first.Await("released"));
  EXPECT_EQ(AwaitJob(first, "idle").at("memory_bytes"), 0);
  Process second(Actor({"hold", "48"}));
  EXPECT_TRUE(second.Await("holding")) << second.output();
}

TEST_F(Sharing, AHugeBufferOfAnOddSizeIsClearedToItsEnd) {
  ASSERT_TRUE(Start("[worker.environment]\nSIM_GPU_LIKE = 'nvidia'",
                    {"--driver", Prefix() / "libsim_gpu.so"}));
  EXPECT_TRUE(Solves(Actor({"blank", absl::StrCat((uint64_t{2} << 30) + 1003)})));
}

TEST_F(Sharing, FreeMemoryIsLiveAndWithinTheQuota) {
  const std::string rocm = "[worker.environment]\nSIM_GPU_LIKE = 'rocm'\nSIM_GPU_MEMORY = '1GiB'\n";
  for (const int room : {1024, 512}) {
    const std::string quota = room == 512 ? "[tenant.default]\nmemory = '512MiB'" : "";
    ASSERT_TRUE(Start(rocm + quota, {"--driver", Prefix() / "libsim_gpu.so"}));
    Process asker(Actor({"free", "50"}));
    ASSERT_TRUE(asker.Await("listed"));
    Process holder(Actor({"hold", "100"}));
    ASSERT_TRUE(holder.Await("holding"));
    EXPECT_EQ(Jobs().size(), 1U);
    ASSERT_EQ(asker.Finish(), 0);
    EXPECT_EQ(NumberAfter(asker.output(), "listed"), room);
    EXPECT_EQ(NumberAfter(asker.output(), "later"), room - 100);
    // The simulated GPU, like ROCm 6.2, counts only its own process.
    EXPECT_EQ(NumberAfter(asker.output(), "holding"), quota.empty() ? room - 50 : room - 150);
  }
}

TEST_F(Sharing, AWorkersClaimChangesNobodysQuota) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[tenant.default]\nmemory = '256MiB'"));
  Process liar(Actor({"grow", "160"}));
  ASSERT_TRUE(liar.Await("holding 1"));
  const Mapping page = StatusPageOf(AwaitJob(liar, "idle"));
  reinterpret_cast<worker::StatusPage*>(page.data())->memory_bytes = uint64_t{1} << 40;
  EXPECT_EQ(Jobs().at(0).at("memory_bytes"), 160 << 20);
  EXPECT_EQ(RunToEnd(Actor({"hold", "64"})).status, 0);
  liar.Signal(SIGUSR1);
  EXPECT_TRUE(liar.Await("error -4"));
}

TEST_F(Sharing, AQuotaThatComesLaterCountsWhatJobsHoldAlready) {
  ASSERT_TRUE(Start());
  Process first(Actor({"hold", "192"}));
  ASSERT_TRUE(first.Await("holding"));
  Configure("[tenant.default]\nmemory = '256MiB'");
  daemon->Signal(SIGHUP);
  ASSERT_TRUE(daemon->Await("reloaded"));
  EXPECT_TRUE(Eventually([&] { return RunToEnd(Actor({"hold", "192"})).status == 1; }, 5s));
  EXPECT_EQ(RunToEnd(Actor({"hold", "64"})).status, 0);
  EXPECT_EQ(first.Finish(), 0);
}

TEST_F(Sharing, TheJobQuotaRefusesASecondJobButNotASuccessor) {
  ASSERT_TRUE(Start("[tenant.default]\njobs = 1"));
  Process first(Actor({"hold", "1"}));
  ASSERT_TRUE(first.Await("holding"));
  EXPECT_THAT(RunToEnd(Solve()).errors, HasSubstr("quota of 1 jobs"));
  EXPECT_THAT(RunToEnd(Actor({"platforms"})).output, HasSubstr("platforms 1"));
  first.Finish();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Solves(Solve()));
  EXPECT_THAT(daemon->errors(), testing::ContainsRegex("refused .*quota of 1 jobs"));
}

TEST_F(Sharing, TheTimeoutHoldsAgainstAWorkerThatClaimsToBeIdle) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[tenant.default]\nkernel_timeout = '3s'"));
  Process victim(Actor({"doomed", "spin"}));
  const Mapping page = StatusPageOf(AwaitJob(victim, "running"));
  ASSERT_NE(page.data(), nullptr);
  std::this_thread::sleep_for(300ms);
  EXPECT_TRUE(Eventually(
      [&] { return std::fill_n(page.data(), page.size(), 0) != nullptr && !victim.Running(); }));
  EXPECT_THAT(victim.errors(), HasSubstr("kernel_timeout"));
}

TEST_F(Sharing, WeightsDivideAContendedDevice) {
  NEEDS_ROOT();
  ASSERT_TRUE(Start("[tenant.61001]\nweight = 3"));
  Process heavy(Actor({"saturate"}, kAlice));
  Process light(Actor({"saturate"}, kBob));
  ASSERT_TRUE(heavy.Await("saturating") && light.Await("saturating"));
  std::this_thread::sleep_for(1s);
  for (Process* tenant : {&heavy, &light}) tenant->Signal(SIGUSR1);
  std::this_thread::sleep_for(4s);
  ASSERT_EQ(light.Finish(), 0);
  ASSERT_EQ(heavy.Finish(), 0);
  EXPECT_NEAR(NumberAfter(heavy.output(), "kernels") / NumberAfter(light.output(), "kernels"), 3,
              0.45);
}

TEST_F(Sharing, AProgramThatWasBuiltAheadServesOnlyAnEqualBuild) {
  ASSERT_TRUE(Start("[worker]\nwarm = 0"));
  const std::string header = folder.path() / "version.h";
  const Command build = Actor({"build", "#include \"" + header + "\"\nkernel void k() {}"});
  std::ofstream(header) << "// The first version.\n";
  // A build is noted once the driver's own cache makes it quick.
  for (int run = 0; run < 30 && !RecipeWaits(header); ++run)
    EXPECT_THAT(RunToEnd(build).output, HasSubstr("arguments 0 0"));
  ASSERT_TRUE(RecipeWaits(header));
  ASSERT_TRUE(Start());
  ASSERT_TRUE(Eventually([&] { return !RecipeWaits(header); }));
  std::ofstream(header) << "#error the second version\n";
  EXPECT_THAT(RunToEnd(build).output, HasSubstr("the second version"));
}

TEST_F(Sharing, AReloadAppliesGoodSettingsAndKeepsTheOldAfterAMistake) {
  ASSERT_TRUE(Start());
  Configure("[tenant.default]\nmemory = '512 MB'");
  daemon->Signal(SIGHUP);
  ASSERT_TRUE(daemon->Await("reloaded"));
  Configure("[tenant.default]\n\nmemroy = '1g'");
  daemon->Signal(SIGHUP);
  ASSERT_TRUE(daemon->Await("line 3: tenant.default.memroy"));
  EXPECT_THAT(RunToEnd(Actor({"hold", "1"})).output, HasSubstr("device 488 MiB"));
}

TEST_F(Sharing, ASecondDaemonDoesNotTakeTheSocket) {
  ASSERT_TRUE(Start());
  EXPECT_THAT(RunToEnd(DaemonCommand()).errors, HasSubstr("another daemon is using"));
  EXPECT_TRUE(Solves(Solve()));
}

}  // namespace
}  // namespace clutch::test

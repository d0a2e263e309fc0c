// How other machines join and leave.
#include "absl/strings/str_replace.h"
#include "tests/system/fleet/fixture.h"

namespace clutch::test {
namespace {

class Joining : public Fleet {
 protected:
  std::string Address() const { return absl::StrCat("127.0.0.1:", port); }
  Command With(const std::string& file, Command command) const {
    command.environment = {{"CLUTCH_SERVERS", Address()}, {"CLUTCH_CREDENTIALS", Credential(file)}};
    return command;
  }
  static Command Shifted(const std::string& time, Command command) {
    command.environment.insert(
        {{"LD_PRELOAD", "/usr/lib/x86_64-linux-gnu/faketime/libfaketimeMT.so.1"},
         {"FAKETIME", time},
         {"FAKETIME_DONT_FAKE_MONOTONIC", "1"},
         {"ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0"}});
    return command;
  }
};

TEST_F(Joining, ALaptopNeedsNoVariablesOnceItIsConnectedButTheyWin) {
  ASSERT_TRUE(StartRemote());
  ASSERT_TRUE(
      Does({"grant", "laptop", "--out", Credential("laptop")}, "clutch connect laptop.pem"));
  const std::string pem = *ReadFile(Credential("laptop"));
  std::ofstream(Credential("laptop"))
      << "\xef\xbb\xbf" << absl::StrReplaceAll(pem, {{"\n", "\r\n"}});
  const fs::path remembered = folder.path() / ".config/clutch/servers";
  EXPECT_TRUE(Says(
      OnLaptop(Clutch({"connect", Credential("laptop"), absl::StrCat("127.0.0.1:", FreePort())})),
      3, "cannot use"));
  EXPECT_TRUE(
      Says(OnLaptop(Clutch({"connect", Credential("laptop"), "../x:1"})), 2, "is not HOST:PORT"));
  EXPECT_FALSE(fs::exists(remembered));

  ASSERT_TRUE(
      Says(OnLaptop(Clutch({"connect", Credential("laptop")})), 0, Address() + " as laptop"));
  fs::remove(Credential("laptop"));
  EXPECT_EQ(fs::status(remembered / (Address() + ".pem")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_TRUE(Solves(OnLaptop(Solve())));
  EXPECT_TRUE(Says(OnLaptop(Clutch({"ps", "--all"})), 0, "laptop"));
  for (const char* command : {"doctor", "bench"}) {
    Command shown = OnLaptop(Clutch({command}));
    if (command == std::string("bench")) shown.arguments.emplace_back("--max-size=4KiB");
    EXPECT_TRUE(Says(shown, 0, "device 1 on " + Address()));
  }

  Command other = OnLaptop(Clutch({"devices", "--json"}));
  other.environment["CLUTCH_CREDENTIALS"] = Credential("absent");
  EXPECT_TRUE(Says(other, 5, "absent.pem"));
  other.environment["CLUTCH_SERVERS"] = "unix:" + socket;
  EXPECT_TRUE(Says(other, 0, "unix:" + socket));
  EXPECT_TRUE(Says(OnLaptop(Clutch({"disconnect", Address()})), 0, "Forgot"));
  EXPECT_TRUE(fs::is_empty(remembered));
}

TEST_F(Joining, CredentialsAreListedWarnedOfAndRevokedAlone) {
  ASSERT_TRUE(StartRemote());
  const std::string lost =
      Query({"grant", "ann", "--out", Credential("lost"), "--valid-for", "2d"})["id"];
  const std::string pem = *ReadFile(Credential("lost"));
  EXPECT_TRUE(Refuses({"grant", "ann", "--out", Credential("lost")}, "exists"));
  EXPECT_EQ(*ReadFile(Credential("lost")), pem);
  EXPECT_TRUE(Does({"doctor"}, "the last credential of ann expires on"));
  EXPECT_TRUE(Says(With("lost", Clutch({"doctor"})), 0, "warning  credential"));
  ASSERT_TRUE(Does({"grant", "ann", "--out", Credential("kept")}));
  EXPECT_TRUE(
      Says(With("kept", Clutch({"grant", "bob", "--out", Credential("bob")})), 5, "only root"));
  ASSERT_TRUE(Does({"grant", "bob", "--out", Credential("bob")}));
  Stop();
  ASSERT_TRUE(StartRemote());
  const Json grants = Query({"grants"})["grants"];
  ASSERT_EQ(grants.size(), 3U);
  EXPECT_EQ(grants[0]["last_used_from"], "127.0.0.1");
  EXPECT_LT(grants[0]["last_used_at"], grants[0]["expires_at"]);
  EXPECT_TRUE(grants[2]["last_used_at"].is_null());
  EXPECT_TRUE(Says(With("kept", Clutch({"grants"})), 5, "only root"));

  Process doomed(With("lost", Actor({"hold", "1"})));
  Process spared(With("kept", Actor({"hold", "1"})));
  ASSERT_TRUE(doomed.Await("holding") && spared.Await("holding"));
  Restart();
  EXPECT_TRUE(Says(Clutch({"revoke", "bob", "--id", lost}), 4, "no credential with that id"));
  EXPECT_TRUE(Says(Clutch({"revoke", "ann", "--id", ""}), 4, "no credential with that id"));
  EXPECT_TRUE(Does({"revoke", "ann", "--id", lost.substr(0, 8)}, "Jobs ended: 1"));
  EXPECT_TRUE(Says(With("lost", Clutch({"ps"})), 5, "was revoked"));
  EXPECT_EQ(spared.Finish(), 0);
  EXPECT_TRUE(Solves(With("kept", Solve())));
}

TEST_F(Joining, ARevocationHoldsOnAFullDiskAndIsSavedLater) {
  NEEDS_ROOT();
  MountSmallDisk();
  ASSERT_TRUE(StartRemote());
  for (const char* name : {"ann", "bob"})
    ASSERT_TRUE(Does({"grant", name, "--out", Credential(name)}));
  const auto is_saved = [&](const char* name) {
    return !ReadFile(state / "credentials.json")->contains(name);
  };
  FillDisk();
  EXPECT_TRUE(Does({"revoke", "ann"}, "not yet saved"));
  EXPECT_TRUE(Says(With("ann", Clutch({"ps"})), 5, "was revoked"));
  Restart();
  EXPECT_TRUE(Says(With("ann", Clutch({"ps"})), 5, "was revoked"));
  fs::remove(state / "filler");
  EXPECT_TRUE(Eventually([&] { return is_saved("ann"); }));

  FillDisk();
  EXPECT_TRUE(Does({"revoke", "bob"}, "not yet saved"));
  Stop();
  EXPECT_TRUE(is_saved("bob"));
}

TEST_F(Joining, AClockThatIsOffIsNamedAtEitherEnd) {
  ASSERT_TRUE(StartRemote());
  ASSERT_TRUE(Does({"grant", "ann", "--out", Credential("ann"), "--valid-for", "2h"}));
  const Command ps = With("ann", Clutch({"ps"}));
  for (const char* shift : {"-3d", "+3d"})
    EXPECT_TRUE(Says(Shifted(shift, ps), 5, "clock")) << shift;
  for (const char* shift : {"-3d", "+3h", "+3d"}) {
    launch = Shifted(shift, {});
    ASSERT_TRUE(StartRemote());
    EXPECT_TRUE(Says(ps, 5, "its clock may be off")) << shift;
  }
}

TEST_F(Joining, ARemoteJobShowsItsHostAndProcessAsText) {
  NEEDS_ROOT();
  ASSERT_TRUE(StartRemote());
  Command hold = Remotely(Actor({"hold", "1"}));
  const char* const renaming = R"(import os, socket, sys
socket.sethostname(b'lap\033[2J\xfftop')
os.execv(sys.argv[1], sys.argv[1:]))";
  hold.arguments.insert(hold.arguments.begin(), {"unshare", "--uts", "python3", "-c", renaming});
  Process job(hold);
  const Json listed = AwaitJob(job, "idle");
  EXPECT_EQ(listed["host"], R"(lap\x1b[2J\xfftop)");
  EXPECT_TRUE(listed["pid"].is_null());
  EXPECT_TRUE(Does({"ps"}, absl::StrCat(job.pid(), R"(@lap\x1b)")));
}

}  // namespace
}  // namespace clutch::test

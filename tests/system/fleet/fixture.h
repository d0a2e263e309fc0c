#pragma once

#include <sched.h>
#include <sys/mount.h>

#include "tests/support/link.h"
#include "tests/system/fixture.h"

namespace clutch::test {

namespace fs = std::filesystem;

class Fleet : public System {
 protected:
  void TearDown() override {
    System::TearDown();
    umount2(state.c_str(), MNT_DETACH);
  }

  void Stop() {
    daemon->Signal(SIGTERM);
    ASSERT_EQ(daemon->Finish(), 0);
  }
  void Restart() { ASSERT_TRUE(Does({"restart"})); }

  // For root, before the daemon starts.
  void MountSmallDisk() {
    fs::create_directory(state);
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("none", state.c_str(), "tmpfs", 0, "size=40m"), 0);
  }
  void FillDisk() const {
    ASSERT_FALSE(std::ofstream(state / "filler", std::ios::app)
                 << std::string(41 << 20, 'x') << std::flush);
  }

  // With no variable that names a daemon, and a home of its own.
  Command OnLaptop(Command command) const {
    command.environment = {{"CLUTCH_SERVERS", ""},
                           {"XDG_CONFIG_HOME", ""},
                           {"XDG_CACHE_HOME", ""},
                           {"HOME", folder.path()}};
    return command;
  }
  std::string Credential(const std::string& name) const { return folder.path() / (name + ".pem"); }
};

}  // namespace clutch::test

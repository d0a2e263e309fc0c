#pragma once

#include "tests/support/link.h"
#include "tests/system/fixture.h"

namespace clutch::test {

class Maintenance : public System {
 protected:
  // With two simulated GPUs, and on loopback too.
  static bool StartOn(Site& site, const std::string& settings = "",
                      const std::string& memory = "64MiB", const std::string& faults = "") {
    if (site.port == 0) site.port = FreePort();
    return site.Start(
        absl::StrCat(settings, "\n[worker.environment]\nSIM_GPU_DEVICES = '2'\nSIM_GPU_MEMORY = '",
                     memory, "'\nSIM_GPU_FAULTS = '", faults, "'\n"),
        {"--driver", Prefix() / "libsim_gpu.so", "--listen",
         absl::StrCat("127.0.0.1:", site.port)});
  }

  static Command OverGrpc(Command command) {
    command.environment["CLUTCH_TRANSPORT"] = "grpc";
    return command;
  }

  // A program that checks its state whenever it is asked to.
  struct Program : Process {
    explicit Program(const Command& command) : Process(command) {
      EXPECT_TRUE(Await("used 1")) << output() << errors();
    }
    void Ask() { Signal(SIGUSR1); }
    testing::AssertionResult Answers() {
      if (Await(absl::StrCat("used ", ++uses))) return testing::AssertionSuccess();
      return testing::AssertionFailure() << output() << errors();
    }
    testing::AssertionResult IsWhole() {
      Ask();
      return Answers();
    }

    int uses = 1;
  };

  size_t SavedJobs() const { return CountEntries(state / "paused"); }
};

}  // namespace clutch::test

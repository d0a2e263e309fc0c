// soak [JOBS [AT_ONCE]]: runs checked jobs against one daemon while clients, workers and jobs are
// killed at random. No result may be wrong, no unharmed job may fail, and the daemon must end with
// the descriptors and memory that it began with.
#include <iostream>
#include <list>
#include <random>

#include "tests/support/site.h"

namespace clutch::test {
namespace {

struct Client {
  explicit Client(const Command& command) : process(command) {}

  Process process;
  bool harmed = false;
};

class Soak {
 public:
  bool Run(size_t jobs, size_t at_once) {
    if (!site_.StartRemote("[daemon]\ngrace_period = '1s'")) return false;
    // The first wave makes the daemon's threads and pools, which later waves reuse.
    Wave(at_once, at_once);
    const auto [first_fds, first_kib] = AtRest();
    Wave(jobs, at_once);
    const auto [fds, kib] = AtRest();
    std::cout << solved_ << " jobs solved, " << killed_ << " were killed, " << bad_
              << " went wrong; " << most_ << " ran at once\n"
              << "the daemon's descriptors: " << first_fds << " before, " << fds << " after\n"
              << "the daemon's memory: " << first_kib << " KiB before, " << kib << " KiB after\n";
    constexpr int64_t kSlackKib = 6 << 10;
    return bad_ == 0 && solved_ != 0 && fds <= first_fds &&
           (!kMemoryIsMeasurable || kib <= first_kib + kSlackKib);
  }

 private:
  Command NextCommand() {
    // Jobs last some seconds, so that most clients have one and few are starting or exiting.
    const size_t steps = 1 + random_() % 40;
    Command command =
        site_.Actor({"solve", std::to_string(steps), random_() % 8 == 0 ? "262144" : "1024",
                     std::to_string((3000 + random_() % 8000) / steps)});
    if (random_() % 4 == 0) command.environment["CLUTCH_TRANSPORT"] = "grpc";
    return random_() % 8 == 0 ? site_.Remotely(command) : command;
  }

  void Wave(size_t jobs, size_t at_once) {
    for (size_t started = 0; started < jobs || !clients_.empty();) {
      if (started < jobs && clients_.size() < at_once) {
        ++started;
        if (random_() % 8 == 0) Harm();
        clients_.emplace_back(NextCommand());
      }
      std::erase_if(clients_, [this](Client& client) { return Judge(client); });
      std::this_thread::sleep_for(50ms);
    }
  }

  void Harm() {
    if (clients_.empty()) return;
    Client& client =
        *std::next(clients_.begin(), static_cast<ptrdiff_t>(random_() % clients_.size()));
    const Json jobs = site_.Jobs();
    most_ = std::max(most_, jobs.size());
    const auto job = std::ranges::find_if(
        jobs, [&](const Json& each) { return each["pid"] == client.process.pid(); });
    const auto way = job == jobs.end() ? 0 : random_() % 3;
    client.harmed = true;
    if (way == 0) client.process.Signal(SIGKILL);
    if (way == 1) RunToEnd(site_.Clutch({"kill", (*job)["id"].dump()}));
    if (way != 2) return;
    const int worker = (*job)["worker_pid"];
    if (ProcessField(worker, "PPid") == std::to_string(site_.daemon->pid())) kill(worker, SIGKILL);
  }

  // True once the client has ended. The actor exits with 2 if a call that succeeded gave wrong
  // data.
  bool Judge(Client& client) {
    if (client.process.Running()) return false;
    const int status = client.process.Finish();
    if (status == 0) {
      ++solved_;
    } else if (client.harmed && (status == 1 || status == 128 + SIGKILL)) {
      ++killed_;
    } else {
      ++bad_;
      std::cout << "a job ended with " << status << ": " << client.process.output()
                << client.process.errors();
    }
    return true;
  }

  std::pair<size_t, int64_t> AtRest() const {
    Eventually([this] { return site_.Jobs().empty(); });
    std::this_thread::sleep_for(3s);
    const pid_t daemon = site_.daemon->pid();
    return {CountEntries(absl::StrCat("/proc/", daemon, "/fd")), ResidentKib(daemon)};
  }

  Site site_;
  std::mt19937 random_{1};
  std::list<Client> clients_;
  size_t solved_ = 0;
  size_t killed_ = 0;
  size_t bad_ = 0;
  size_t most_ = 0;
};

}  // namespace
}  // namespace clutch::test

int main(int argc, char** argv) try {
  return clutch::test::Soak().Run(argc > 1 ? std::stoul(argv[1]) : 2000,
                                  argc > 2 ? std::stoul(argv[2]) : 80)
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << "soak: " << error.what() << "\n";
  return 2;
}

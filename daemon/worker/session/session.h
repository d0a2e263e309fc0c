// Serves one job: reads its requests, hands them to their handlers and follows the driver.
#pragma once

#include "daemon/worker/build/builder.h"
#include "daemon/worker/execution/lanes.h"
#include "daemon/worker/execution/pacer.h"
#include "daemon/worker/objects/journal.h"
#include "daemon/worker/objects/swap.h"
#include "daemon/worker/session/driver_threads.h"
#include "proto/base/spinner.h"

namespace clutch::worker {

class Session {
 public:
  // The devices come in the order of their ids. One with no handle is not available.
  Session(std::vector<Device> devices, Channel channel, DaemonLink& daemon);

  // For a job that has had another worker, before Run(). An error leaves the channel untouched.
  absl::Status Restore();
  // Returns when the client leaves (OK), or with the cause that ends the job.
  absl::Status Run();

 private:
  // A save or a restore that the daemon has asked for.
  struct Errand {
    wire::Errand terms;
    std::vector<Fd> files;
  };

  // In saving.cc.
  absl::Status Save(const Errand& errand);
  absl::Status WriteState(wire::SavedWorker& saved, const Errand& errand);
  absl::Status SendDescriptors(uint64_t errand);
  absl::Status Rebuild(const wire::SavedWorker& saved, std::span<const Fd> stripes);
  absl::Status Repeat(const wire::SavedWorker::Step& step);
  absl::Status Report(uint64_t errand, const absl::Status& result);
  bool IsOver(const Errand& errand) const {
    return daemon_.status().errand != errand.terms.number();
  }
  // Waits for that, and goes back to the channel.
  absl::Status Proceed(const Errand& errand, const wire::SavedWorker& saved);
  absl::Status TakeUp(const wire::SavedWorker& saved);

  // One round of all that follows, with a wait if there was nothing to do. False once the client
  // has left.
  absl::StatusOr<bool> Step(bool reads_requests);
  // Each returns whether it did anything.
  absl::StatusOr<bool> ServeRequests();
  absl::StatusOr<bool> ServeOthers();
  bool ServeSwap();

  // Follows the driver and the daemon, but reads no request, until `done`.
  absl::Status Await(absl::FunctionRef<bool()> done);

  absl::Status Dispatch(const wire::Request& request, std::span<const char> payload);
  absl::Status Execute(const wire::Request& request, std::span<const char> payload);
  absl::Status Submit(const wire::Command& request, std::span<const char> payload, bool answered);
  // Any call, which the journal also gets. A build only starts.
  absl::Status Call(const wire::Call& request, uint64_t number, wire::Answer& answer);
  // Tries it again while room can be made for it.
  absl::Status PerformWithRoom(const wire::Call& request, Scope& scope);
  absl::Status Perform(const wire::Call& request, Scope& scope);
  absl::Status Release(uint64_t id);
  absl::Status Answer(uint64_t number, const absl::Status& result, wire::Answer& answer);
  void AnswerDaemon(FromDaemon& received);
  bool MustPause() const;
  // False once the client has left.
  bool Wait(Channel::Snapshot seen);
  std::chrono::microseconds NextNap();

  Channel channel_;
  DaemonLink& daemon_;
  Accounts accounts_;
  Objects objects_;
  Journal journal_;
  SpareMemory spares_{daemon_};
  Swap swap_{objects_, spares_, daemon_};
  Lanes lanes_;
  Pacer pacer_{objects_, daemon_};
  Builder builder_;
  Spinner spinner_;
  DriverThreads driver_threads_;
  std::deque<Errand> errands_;
  absl::Status last_build_;
  std::chrono::microseconds nap_{};
  bool has_gpu_ = false;
  // A lane moved during the last wait.
  bool moved_ = false;
  // What it said may have ended an Await().
  bool heard_daemon_ = false;
  uint64_t progress_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace clutch::worker

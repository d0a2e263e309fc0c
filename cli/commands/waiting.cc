#include <poll.h>

#include <list>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/commands/admin_client.h"
#include "cli/commands/commands.h"
#include "cli/commands/keeper.h"
#include "proto/base/mutex.h"
#include "proto/base/text.h"

namespace clutch::cli {
namespace {

// Stands in line at each daemon, and leaves the other lines when one has served it.
class Waiter {
 public:
  Waiter(const wire::WaitRequest& request, const Fd& report) : request_(request), report_(report) {}

  absl::Status Run(const AdminClients& daemons, const Fd& owner) {
    count_ = daemons.size();
    std::vector<std::jthread> threads;
    threads.reserve(daemons.size());
    for (const AdminClient& daemon : daemons) threads.emplace_back([&] { StandIn(daemon); });
    pollfd either[] = {{owner.get(), POLLIN}, {all_over_.fd(), POLLIN}};
    TEMP_FAILURE_RETRY(poll(either, std::size(either), -1));
    MutexLock lock(mutex_);
    leaving_ = true;
    for (grpc::ClientContext& context : contexts_) context.TryCancel();
    lock.Unlock();
    threads.clear();
    lock.Lock();
    return served_ || either[0].revents != 0
               ? absl::OkStatus()
               : absl::UnavailableError(absl::StrJoin(failures_, "; "));
  }

 private:
  void StandIn(const AdminClient& daemon) {
    wire::WaitRequest request = request_;
    absl::Status status = Call(daemon, request);
    // A restart cuts the call, and keeps the place.
    while (absl::IsUnavailable(status) && request.id() != 0) {
      const absl::StatusOr<AdminClient> again = Contact(Server(daemon.address));
      if (!again.ok()) break;
      status = Call(*again, request);
    }
    const MutexLock lock(mutex_);
    failures_.push_back(absl::StrCat(daemon.address, ": ", status.message()));
    if (failures_.size() == count_) all_over_.Wake();
  }

  // Leaves the place's id in the request, if the daemon has given it.
  absl::Status Call(const AdminClient& daemon, wire::WaitRequest& request) {
    MutexLock starting(mutex_);
    if (leaving_ || (served_ && server_ != daemon.address)) return absl::CancelledError("");
    grpc::ClientContext& context = contexts_.emplace_back();
    starting.Unlock();
    const auto stream = daemon.stub->Wait(&context, request);
    bool announced = request.id() != 0;
    request.clear_id();
    for (wire::WaitReply reply; stream->Read(&reply);) {
      request.set_id(reply.id());
      const MutexLock lock(mutex_);
      if (served_) continue;
      if (reply.position() != 0) {
        // A log gets one line.
        if (!std::exchange(announced, true) || isatty(STDERR_FILENO))
          PrintLine("clutch", absl::StrCat("waiting at ", daemon.address, ": number ",
                                           reply.position(), " in the queue"));
        continue;
      }
      served_ = true;
      server_ = daemon.address;
      SendPacket(report_.get(),
                 absl::StrCat(reply.reservation(), "\n", absl::StrJoin(reply.devices(), ","), "\n",
                              daemon.address))
          .IgnoreError();
      for (grpc::ClientContext& other : contexts_) {
        if (&other != &context) other.TryCancel();
      }
    }
    return FromGrpc(stream->Finish());
  }

  const wire::WaitRequest& request_;
  const Fd& report_;
  size_t count_ = 0;
  Waker all_over_;
  Mutex mutex_;
  std::list<grpc::ClientContext> contexts_ ABSL_GUARDED_BY(mutex_);
  bool leaving_ ABSL_GUARDED_BY(mutex_) = false;
  bool served_ ABSL_GUARDED_BY(mutex_) = false;
  std::string server_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> failures_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status AwaitReservation(const std::vector<std::string>& command, uint64_t bytes) {
  ASSIGN_OR_RETURN(const DeviceChoice choice, ConfiguredDevices());
  wire::WaitRequest request;
  request.set_memory_bytes(bytes);
  *request.mutable_devices() = {choice.ids.begin(), choice.ids.end()};
  request.set_command(absl::StrJoin(command, absl::string_view("\0", 1)).substr(0, 1024));
  const absl::StatusOr<std::string> report = StartKeeper([&](const Fd& owner, const Fd& to) {
    PrepareGrpc();
    ASSIGN_OR_RETURN(const AdminClients daemons, ContactAll());
    return Waiter(request, to).Run(daemons, owner);
  });
  if (absl::IsAborted(report.status()))
    return absl::UnavailableError("the program was not started");
  RETURN_IF_ERROR(report.status());
  std::vector<std::string> lines = absl::StrSplit(*report, absl::MaxSplits('\n', 2));
  lines.resize(3);
  setenv("CLUTCH_RESERVATION", lines[0].c_str(), 1);
  if (choice.any || bytes != 0) setenv("CLUTCH_DEVICES", lines[1].c_str(), 1);
  setenv(kOtherServersVariable, absl::StrJoin(ConfiguredAddresses(), ",").c_str(), 1);
  setenv("CLUTCH_SERVERS", lines[2].c_str(), 1);
  return absl::OkStatus();
}

}  // namespace clutch::cli

// One request to a daemon, before there is a job. It leaves no descriptor or thread behind.
#pragma once

#include "client/process/fork.h"
#include "proto/base/fd.h"
#include "proto/jobs_lite.pb.h"

namespace clutch::client {

class Opening final : ForkObserver {
 public:
  struct Result {
    wire::OpeningReply reply;
    std::vector<Fd> fds;
    Fd connection;
  };

  // Each sends the request, so that several daemons can work on theirs at once.
  void SendToCompanion(const std::string& socket_path, const wire::OpeningRequest& request,
                       Fd attached = {}) MAY_UNLOCK;
  void SendToNewLink(const wire::OpeningRequest& request) MAY_UNLOCK;
  void SendToWaitingLink(const wire::OpeningRequest& request) MAY_UNLOCK;

  absl::StatusOr<Result> Await() MAY_UNLOCK;
  // After Await(): whether the reply came, even if it was a refusal.
  bool answered() const { return answered_; }

 private:
  void Send(absl::StatusOr<Fd> connection, const wire::OpeningRequest& request) MAY_UNLOCK;
  // Whoever has the connection keeps the job alive.
  void AfterForkInChild() override {
    connection_ = Fd();
    far_end_ = Fd();
    attached_ = Fd();
  }

  Fd connection_;
  // On their way to the other side.
  Fd far_end_;
  Fd attached_;
  bool is_link_ = false;
  // What was sent to a companion socket, until it has been sent a second time.
  std::optional<std::pair<std::string, wire::OpeningRequest>> repeatable_;
  absl::Status sent_;
  bool answered_ = false;
};

}  // namespace clutch::client

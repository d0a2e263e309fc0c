// The worker's side of its control socket and status page.
#pragma once

#include "absl/functional/function_ref.h"
#include "daemon/worker/abi/control.pb.h"
#include "daemon/worker/abi/status_page.h"
#include "daemon/worker/objects/objects.h"

namespace clutch::worker {

struct FromDaemon {
  wire::ToWorker message;
  std::vector<Fd> fds;
};

class DaemonLink {
 public:
  DaemonLink(int socket, StatusPage& status) : socket_(socket), status_(status) {}

  int socket() const { return socket_; }
  StatusPage& status() const { return status_; }

  void Send(const wire::FromWorker& message) const;
  // Waits for room in the socket.
  absl::Status Deliver(const wire::FromWorker& message, std::span<const int> fds = {}) const;
  // Has the daemon look at the status page.
  void Wake() const;
  // A negative `timeout` waits without limit.
  absl::StatusOr<FromDaemon> Receive(std::chrono::milliseconds timeout) const;

  // Answers the questions that the daemon has asked. Fails once it has gone.
  absl::Status AnswerQuestions(absl::FunctionRef<void(FromDaemon&)> answer);

  // Adds to the job's memory, if the tenant's quota allows.
  absl::StatusOr<Charge> ChargeMemory(uint64_t bytes);
  // The bytes that the tenant's quota still allows, over all its jobs.
  uint64_t QuotaLeft();

 private:
  bool Reserve(uint64_t total);
  // An empty answer if the daemon has gone.
  wire::ToWorker Ask(const wire::FromWorker& request, wire::ToWorker::BodyCase answer);

  int socket_;
  StatusPage& status_;
  std::vector<FromDaemon> postponed_;
  uint64_t memory_bytes_ = 0;
};

}  // namespace clutch::worker

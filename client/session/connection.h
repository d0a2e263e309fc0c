// This process's way to one daemon, and its current job there.
#pragma once

#include "client/session/opening.h"
#include "client/session/session.h"
#include "proto/base/info_map.h"

namespace clutch::client {

class Connection {
 public:
  // Asks, in parallel, each of the environment's daemons that has not answered yet for its devices.
  // Returns those that now have. Each new failure costs a line on standard error.
  static std::vector<Connection*> ContactMissing() MAY_UNLOCK;

  const std::string& address() const { return route_.address(); }
  bool has_shared_memory() const { return has_shared_memory_; }
  const wire::Catalog& catalog() const { return *catalog_; }
  // What the daemon says of one of the catalog's devices now. Refuses if it does not answer.
  InfoMap DescribeAgain(uint64_t device) const MAY_UNLOCK;

  // Has the daemon choose a device for this program. Zero if it does not answer.
  uint64_t ChooseDevice() const MAY_UNLOCK;

  // Starts a job, unless there is one that is not lost. Refuses if the daemon does.
  Session& OpenSession() MAY_UNLOCK;
  bool has_session() const { return session_ != nullptr && !session_->lost(); }

 private:
  Connection(const std::string& address, bool named, bool only);

  static std::vector<Connection*>& All();
  [[gnu::destructor]] static void LeaveLastAtExit();

  void Send(Opening& opening, wire::OpeningRequest request) const MAY_UNLOCK;
  std::optional<wire::Catalog> ListAgain(bool place) const MAY_UNLOCK;
  bool TakeCatalog(absl::StatusOr<Opening::Result> described) MAY_UNLOCK;
  absl::StatusOr<Opening::Result> RequestJob() MAY_UNLOCK;
  absl::StatusOr<OpenedJob> OpenJob() MAY_UNLOCK;

  wire::Route route_;
  // The user chose it. Where Clutch is only installed, other drivers' programs should not hear of
  // it.
  const bool named_;
  const bool has_shared_memory_;
  std::optional<wire::Catalog> catalog_;
  absl::Status last_failure_;
  SingleFlight opening_;
  Session* session_ = nullptr;
};

}  // namespace clutch::client

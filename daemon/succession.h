// How the daemon becomes its installed version. That is an exec, so workers stay its children and
// systemd sees no change. There is no way back from it, so the new version is first run on trial.
#pragma once

#include <functional>

#include "daemon/config/handover.h"

namespace clutch::daemon {

class Succession {
 public:
  // Call it before there are threads.
  static absl::StatusOr<Succession> Begin(char** arguments);

  // Empty at an ordinary start.
  const wire::Handover& inherited() const { return inherited_; }
  bool is_restart() const { return inherited_.version() != 0 && !inherited_.is_trial(); }
  // On trial: tells the running daemon that this version can take over.
  absl::Status PassTrial(wire::Handover result) const;

  // Runs the installed version on trial, and returns its answer or its last words. `goes_on` is
  // called now and then.
  absl::StatusOr<wire::Handover> Try(wire::Handover terms,
                                     const std::function<bool()>& goes_on) const;
  // Only what is bequeathed after this stays open.
  static void CloseAllAtExec();
  // On the main thread. Returns only if not even this version can be run again.
  absl::Status Become(wire::Handover handover) const;

 private:
  static std::vector<std::string> EnvironmentWith(int handover);

  // As it was started, so that a symbolic link can be turned to another version.
  std::string program_;
  char** arguments_ = nullptr;
  wire::Handover inherited_;
  Fd file_;
};

}  // namespace clutch::daemon

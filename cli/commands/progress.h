// Shows on standard error how far a long command has come.
#pragma once

#include <chrono>

#include "proto/admin.pb.h"

namespace clutch::cli {

// A terminal gets one line that changes, and a log a line now and then. A quick command shows none.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Clear(); }

  void Show(const wire::Stage& stage);
  // Before anything else is written.
  void Clear();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point next_ = Clock::now() + std::chrono::milliseconds(500);
  bool on_screen_ = false;
};

}  // namespace clutch::cli

// Tells when one of a job's commands has had the device for too long.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>

namespace clutch::daemon {

class KernelTimer {
 public:
  // A job since the previous sample.
  struct Sample {
    uint64_t now_ns = 0;
    uint64_t elapsed_ns = 0;
    uint64_t processor_ns = 0;
    // The part of that time for which the device was its own.
    double share = 1;
    // The worker's claims.
    uint64_t running_since_ns = 0;
    uint64_t progress = 0;
    // Or otherwise using the processor for something that is no command.
    bool compiling = false;
  };

  bool Overran(const Sample& sample, std::chrono::nanoseconds limit);

 private:
  struct Checkpoint {
    uint64_t time_ns;
    uint64_t own_ns;
  };

  bool CommandOverran(const Sample& sample, uint64_t limit_ns);
  bool SilenceOverran(const Sample& sample, uint64_t limit_ns);

  // A clock that runs only while the job has the device, and some of its readings.
  uint64_t own_ns_ = 0;
  std::deque<Checkpoint> checkpoints_;

  uint64_t progress_ = 0;
  bool has_worked_ = false;
  uint64_t silent_ns_ = 0;
  uint64_t compiling_ns_ = 0;
};

}  // namespace clutch::daemon

// Sends the client what kernels print, which is in the worker's standard output: a file in memory.
#pragma once

#include "proto/transport/channel.h"

namespace clutch::worker {

class OutputRelay {
 public:
  explicit OutputRelay(Channel& channel) : channel_(channel) {}

  // False if some of it must wait for room in the channel.
  bool Relay();

 private:
  Channel& channel_;
  off_t relayed_ = 0;
};

}  // namespace clutch::worker

// A TCP relay on loopback that stands for the network between a client and a daemon.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "proto/base/fd.h"

namespace clutch::test {

class Link {
 public:
  // `delay` and the rate apply in each direction. All connections share the rate, and a sender that
  // outruns it is held back. Zero is no limit.
  explicit Link(int target_port, std::chrono::microseconds delay = {},
                int64_t bytes_per_second = 0);
  ~Link();

  int port() const { return port_; }

  // Resets all connections once this many more bytes have passed; zero for never.
  std::atomic<int64_t> cut_after_bytes = 0;
  std::atomic<int> cuts = 0;
  // Closes all connections, and new ones at once.
  std::atomic<bool> down = false;
  // Passes nothing on, and says nothing.
  std::atomic<bool> silent = false;
  std::atomic<uint64_t> bytes_to_daemon = 0;
  std::atomic<uint64_t> bytes_to_client = 0;

 private:
  void Run();

  const int target_port_;
  const std::chrono::microseconds delay_;
  const int64_t bytes_per_second_;
  Fd listener_;
  int port_ = 0;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

// A loopback port that neither accepts nor refuses a connection, like one of a machine that is off.
class DeafPort {
 public:
  DeafPort();

  int port() const { return port_; }

 private:
  int port_ = 0;
  Fd listener_;
  // Fills the listener's queue.
  Fd first_caller_;
};

// A loopback port that was free a moment ago.
int FreePort();

}  // namespace clutch::test

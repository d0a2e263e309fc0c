// What the actor's parts share.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <functional>
#include <iostream>
#include <map>

#include "tests/support/opencl.h"
#include "tests/support/wait.h"

namespace clutch::test {

using Clock = std::chrono::steady_clock;
using Arguments = std::vector<std::string>;

template <typename... Items>
void Say(const Items&... items) {
  ((std::cout << items << ' '), ...) << std::endl;
}

inline bool InputClosed(int wait_ms = 0) {
  pollfd input = {STDIN_FILENO, POLLIN};
  return poll(&input, 1, wait_ms) > 0;
}

inline double MillisecondsOf(const std::function<void()>& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

inline void Expect(bool holds) {
  if (holds) return;
  Say("wrong result");
  std::_Exit(2);
}

// Any command that is lost or run twice changes the result.
struct Solver {
  Solver(const Gpu& gpu, size_t count)
      : gpu(gpu), words(Iota(count)), buffer(gpu.context, 0, count * 4) {}

  void Step() {
    gpu.queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, words.size() * 4, words.data());
    gpu.Launch("add", buffer, 1);
    gpu.queue.enqueueReadBuffer(buffer, CL_TRUE, 0, words.size() * 4, words.data());
    Expect(words == Iota(words.size(), ++steps));
  }

  const Gpu& gpu;
  Words words;
  cl::Buffer buffer;
  cl_uint steps = 0;
};

using Parts = std::map<std::string, void (*)(const Arguments&)>;

// Those that do to their process what real programs do.
Parts HostParts();
// Those that compete for a device's time and memory.
Parts NeighbourParts();
// Those whose state must survive a move, or keeps them from one.
Parts NomadParts();

}  // namespace clutch::test

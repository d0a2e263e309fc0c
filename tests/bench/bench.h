// What the benchmark's rows share: timing, checking and the choice of rows.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <future>
#include <source_location>
#include <stdexcept>

#include "tests/support/opencl.h"

namespace clutch::test {

using Clock = std::chrono::steady_clock;
using Step = std::function<void()>;

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kWord = sizeof(cl_uint);

inline double MicrosecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

inline double MicrosecondsOf(const Step& step) {
  const auto start = Clock::now();
  step();
  return MicrosecondsSince(start);
}

// The first run pays for compiling and for new pages, so it is not counted.
inline double Median(const Step& step, size_t least_runs = 5) {
  step();
  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < least_runs || MicrosecondsSince(start) < 400'000;)
    times.push_back(MicrosecondsOf(step));
  std::ranges::sort(times);
  return times[times.size() / 2];
}

inline void Check(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  throw std::runtime_error(std::string("wrong result at ") + where.file_name() + ":" +
                           std::to_string(where.line()));
}

// Words that do not compress.
inline Words Noise(size_t count, uint64_t seed = 1) {
  Words words(count);
  for (cl_uint& word : words) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    word = seed >> 32;
  }
  return words;
}

inline cl_uint* Map(const cl::CommandQueue& queue, const cl::Buffer& buffer, cl_map_flags flags,
                    size_t bytes) {
  return static_cast<cl_uint*>(queue.enqueueMapBuffer(buffer, CL_TRUE, flags, 0, bytes));
}

// Runs `work` on that many threads, giving each its number.
inline void InParallel(size_t count, const std::function<void(size_t)>& work) {
  std::vector<std::future<void>> threads(count);
  for (size_t i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) thread.get();
}

// A queue with a word that each launch increments.
struct Counter {
  explicit Counter(const Gpu& gpu, cl_command_queue_properties properties = 0)
      : queue(gpu.context, gpu.device, properties),
        word(gpu.Upload({0})),
        kernel(gpu.program, "add") {
    kernel.setArg(0, word);
    kernel.setArg(1, 1U);
  }

  void Add(size_t launches, const std::vector<cl::Event>* after = nullptr,
           cl::Event* event = nullptr) {
    for (size_t i = 0; i < launches; ++i, ++expected)
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, 1, i == 0 ? after : nullptr, event);
  }
  void Verify() const {
    cl_uint value = 0;
    queue.enqueueReadBuffer(word, CL_TRUE, 0, sizeof value, &value);
    Check(value == expected);
  }

  cl::CommandQueue queue;
  cl::Buffer word;
  cl::Kernel kernel;
  cl_uint expected = 0;
};

// The median time of `step`, after which the counter must be right.
inline double Median(const Counter& counter, const Step& step) {
  const double time = Median(step);
  counter.Verify();
  return time;
}

// Measures and prints the rows that begin with one of the prefixes.
class Rows {
 public:
  using Measure = std::function<double()>;

  explicit Rows(std::vector<std::string> prefixes) : prefixes_(std::move(prefixes)) {}

  void Add(const std::string& name, const Measure& measure) {
    if (prefixes_.empty() || Named(name)) Run(name, measure);
  }
  // For a row that means something only in a setting that tools/bench makes.
  void AddIfNamed(const std::string& name, const Measure& measure) {
    if (Named(name)) Run(name, measure);
  }

  bool failed() const { return failed_; }

 private:
  bool Named(const std::string& name) const {
    return std::ranges::any_of(prefixes_, [&](const auto& p) { return name.starts_with(p); });
  }

  // A driver that lacks one feature still gets its other rows.
  void Run(const std::string& name, const Measure& measure) {
    try {
      std::printf("%-30s %14.3f\n", name.c_str(), measure());
      std::fflush(stdout);
      return;
    } catch (const cl::Error& error) {
      std::fprintf(stderr, "bench: %s: %s gave %d\n", name.c_str(), error.what(), error.err());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "bench: %s: %s\n", name.c_str(), error.what());
    }
    failed_ = true;
  }

  std::vector<std::string> prefixes_;
  bool failed_ = false;
};

void AddCalls(const Gpu& gpu, Rows& rows);
void AddHabits(const Gpu& gpu, Rows& rows);
void AddTracedHabits(const Gpu& gpu, Rows& rows);
void AddFeatures(const Gpu& gpu, Rows& rows);
void AddStreams(const Gpu& gpu, Rows& rows);

}  // namespace clutch::test

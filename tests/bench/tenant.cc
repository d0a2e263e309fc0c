// tenant PART AMOUNT: one of several programs that tools/bench runs on a device at once.
// It says "ready", begins at SIGUSR1, and prints its figures in microseconds.
#include <csignal>
#include <deque>
#include <map>
#include <thread>

#include "tests/bench/bench.h"

namespace clutch::test {
namespace {

constexpr std::chrono::seconds kRunTime{4};
constexpr size_t kGroupItems = 64;

sigset_t StartSignal() {
  sigset_t start;
  sigemptyset(&start);
  sigaddset(&start, SIGUSR1);
  return start;
}

void AwaitStart() {
  std::puts("ready");
  std::fflush(stdout);
  const sigset_t start = StartSignal();
  sigwaitinfo(&start, nullptr);
}

// Launches a kernel whose time grows with its rounds, and counts them all in the result.
class Load {
 public:
  explicit Load(const Gpu& gpu) : gpu_(gpu) {
    kernel_.setArg(0, words_);
    Launch(1, true);
    Launch(1, false);
    Verify();
  }

  cl::Event Launch(cl_uint rounds, bool whole_device) {
    cl::Event event;
    kernel_.setArg(1, rounds);
    gpu_.queue.enqueueNDRangeKernel(kernel_, cl::NullRange, whole_device ? items_ : kGroupItems,
                                    kGroupItems, nullptr, whole_device ? &event : nullptr);
    expected_ += rounds;
    return event;
  }

  void Verify() const {
    cl_uint counted = 0;
    gpu_.queue.enqueueReadBuffer(words_, CL_TRUE, items_ * kWord, kWord, &counted);
    Check(counted == expected_);
  }

 private:
  const Gpu& gpu_;
  const size_t items_ = size_t{gpu_.device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>()} * 2048;
  const cl::Buffer words_ = gpu_.Upload(Words(items_ + 1));
  cl::Kernel kernel_{
      gpu_.Build(kKernels + std::string("kernel void load(global uint* a, uint n) { churn(a, n); "
                                        "if (get_global_id(0) == 0) a[" +
                                        std::to_string(items_) + "] += n; }")),
      "load"};
  cl_uint expected_ = 0;
};

// The time of one round over the whole device.
void Calibrate(const Gpu& gpu, size_t /*unused*/) {
  Load load(gpu);
  AwaitStart();
  for (cl_uint rounds = 64;; rounds *= 2) {
    const double time = Median([&] { load.Launch(rounds, true).wait(); });
    if (time > 10'000) return void(std::printf("%.9f\n", time / rounds));
  }
}

// ROUNDS, in five launches and a read, fifty times a second: the median and the 99th percentile.
void Requests(const Gpu& gpu, size_t rounds) {
  Load load(gpu);
  AwaitStart();
  std::vector<double> times;
  for (const auto end = Clock::now() + kRunTime; Clock::now() < end;) {
    const auto next = Clock::now() + std::chrono::milliseconds(20);
    times.push_back(MicrosecondsOf([&] {
      for (int i = 0; i < 5; ++i) load.Launch(rounds / 5, true);
      load.Verify();
    }));
    std::this_thread::sleep_until(next);
  }
  std::ranges::sort(times);
  std::printf("%f %f\n", times[times.size() / 2], times[times.size() * 99 / 100]);
}

void PrintMeanStep(const Load& load, const Step& step) {
  AwaitStart();
  int steps = 0;
  const auto start = Clock::now();
  for (; Clock::now() < start + kRunTime; ++steps) step();
  std::printf("%f\n", MicrosecondsSince(start) / steps);
  load.Verify();
}

// ROUNDS: the time per kernel, with sixteen always queued.
void Batch(const Gpu& gpu, size_t rounds) {
  Load load(gpu);
  std::deque<cl::Event> queued;
  PrintMeanStep(load, [&] {
    while (queued.size() < 16) queued.push_back(load.Launch(rounds, true));
    queued.front().wait();
    queued.pop_front();
  });
}

// ROUNDS: the time to launch one work-group and wait.
void Small(const Gpu& gpu, size_t rounds) {
  Load load(gpu);
  PrintMeanStep(load, [&] {
    load.Launch(rounds, false);
    gpu.queue.finish();
  });
}

// MS: the longest that a launch and wait takes, with that long between them.
void Stall(const Gpu& gpu, size_t rest_ms) {
  const cl::Buffer count = gpu.Upload({0});
  gpu.Launch("add", count, 0).wait();
  AwaitStart();
  cl_uint steps = 0;
  double longest = 0;
  for (const auto end = Clock::now() + kRunTime; Clock::now() < end; ++steps) {
    longest = std::max(longest, MicrosecondsOf([&] { gpu.Launch("add", count, 1).wait(); }));
    std::this_thread::sleep_for(std::chrono::milliseconds(rest_ms));
  }
  Check(gpu.Download(count) == Words{steps});
  std::printf("%f\n", longest);
}

// MIB: fills that much before it is ready, and gives the time to use it all again.
void Notebook(const Gpu& gpu, size_t mebibytes) {
  const size_t piece_bytes = std::min<size_t>(mebibytes / 8, 128) * kMiB;
  std::vector<cl::Buffer> pieces;
  while (pieces.size() * piece_bytes < mebibytes * kMiB) {
    const auto number = static_cast<cl_uint>(pieces.size());
    gpu.queue.enqueueFillBuffer(pieces.emplace_back(gpu.context, 0, piece_bytes), number, 0,
                                piece_bytes);
    gpu.Launch("add", pieces.back(), 1);
  }
  gpu.queue.finish();
  AwaitStart();
  const double time = MicrosecondsOf([&] {
    for (const cl::Buffer& piece : pieces) gpu.Launch("add", piece, 1);
    gpu.queue.finish();
  });
  for (size_t i = 0; i < pieces.size(); i += 1 + pieces.size() / 8)
    Check(gpu.Download(pieces[i]) == Words(piece_bytes / kWord, i + 2));
  std::printf("%f\n", time);
  // It keeps its memory while the others wake.
  AwaitStart();
}

}  // namespace
}  // namespace clutch::test

int main(int argc, char** argv) try {
  namespace test = clutch::test;
  const sigset_t start = test::StartSignal();
  sigprocmask(SIG_BLOCK, &start, nullptr);
  const std::map<std::string, void (*)(const test::Gpu&, size_t)> parts = {
      {"calibrate", test::Calibrate}, {"requests", test::Requests}, {"batch", test::Batch},
      {"small", test::Small},         {"stall", test::Stall},       {"notebook", test::Notebook}};
  if (argc != 3) return 2;
  parts.at(argv[1])(test::Gpu(), std::stoul(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tenant: %s failed\n", error.what());
  return 1;
}

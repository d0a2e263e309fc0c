// bench [PREFIX...]: times OpenCL on the first device, and prints "name microseconds" for each row.
// It uses only the standard API, so tools/bench runs it on a driver directly and through Clutch.
#include "tests/bench/bench.h"

int main(int argc, char** argv) try {
  namespace test = clutch::test;
  test::Rows rows({argv + 1, argv + argc});

  // A process has only one first result, so this row is a single sample.
  const auto start = test::Clock::now();
  const test::Gpu gpu;
  const cl::Buffer word = gpu.Upload({0});
  gpu.Launch("add", word, 1);
  test::Check(gpu.Download(word)[0] == 1);
  rows.Add("first_result", [&] { return test::MicrosecondsSince(start); });

  test::AddCalls(gpu, rows);
  test::AddHabits(gpu, rows);
  test::AddTracedHabits(gpu, rows);
  test::AddFeatures(gpu, rows);
  test::AddStreams(gpu, rows);
  return rows.failed() ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}

#pragma once

#include <chrono>
#include <fstream>
#include <string>
#include <thread>

namespace clutch::test {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Whether the condition comes to hold. The limit only keeps a failure from hanging.
template <typename Condition>
bool Eventually(Condition condition, std::chrono::milliseconds limit = 30s) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

// The rest of a line of /proc/PID/FILE.
inline std::string ProcessField(int pid, const std::string& name,
                                const std::string& file = "status") {
  std::ifstream status("/proc/" + std::to_string(pid) + "/" + file);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name + ":"))
      return line.substr(std::min(line.size(), line.find_first_not_of(" \t", name.size() + 1)));
  }
  return "";
}

inline int64_t ResidentKib(int pid) { return std::stoll("0" + ProcessField(pid, "VmRSS")); }

#ifdef __SANITIZE_ADDRESS__
// The sanitizer keeps freed memory for a while, so resident sizes say nothing.
inline constexpr bool kMemoryIsMeasurable = false;
#else
inline constexpr bool kMemoryIsMeasurable = true;
#endif

}  // namespace clutch::test

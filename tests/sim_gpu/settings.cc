#include "tests/sim_gpu/settings.h"

#include "absl/strings/numbers.h"
#include "gpu-backend/opencl/driver.h"
#include "proto/base/text.h"
#include "proto/base/units.h"

namespace clutch::sim {
namespace {

using HostPointers = Habits::HostPointers;
using Failures = Habits::Failures;

constexpr Habits kHabits[] = {{.name = "generic",
                               .vendor_id = 0x10005,
                               .host_pointers = HostPointers::kPinnedCopy,
                               .failures = Failures::kIsolated,
                               .largest_group_run = 256},
                              {.name = "rocm",
                               .vendor_id = 0x1002,
                               .host_pointers = HostPointers::kInPlace,
                               .failures = Failures::kReachWaiters,
                               .device_group_limit = 256,
                               .reports_out_of_order = false,
                               .refuses_unreported_queues = false,
                               .is_rocm = true},
                              {.name = "mesa",
                               .vendor_id = 0x1002,
                               .host_pointers = HostPointers::kHiddenCopy,
                               .failures = Failures::kReachWaiters,
                               .largest_group_run = 256,
                               .reports_out_of_order = false,
                               .has_svm = false,
                               .is_recent = true},
                              {.name = "nvidia",
                               .vendor_id = 0x10de,
                               .host_pointers = HostPointers::kPinnedCopy,
                               .failures = Failures::kSticky,
                               .is_fragile = true,
                               .crashes_on_overlapping_sub_buffers = true}};

std::string Variable(const char* name, const char* otherwise) {
  const char* value = getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

uint32_t Count(const char* name) {
  uint32_t count = 0;
  if (!absl::SimpleAtoi(Variable(name, "1"), &count)) Crash(name + std::string(" is no number"));
  return count;
}

Settings ReadSettings() {
  const std::string like = Variable("SIM_GPU_LIKE", "generic");
  const Habits* habits = std::ranges::find(kHabits, like, &Habits::name);
  if (habits == std::end(kHabits)) Crash("SIM_GPU_LIKE can be rocm, mesa or nvidia");
  const absl::StatusOr<uint64_t> memory = ParseSize(Variable("SIM_GPU_MEMORY", "4GiB"));
  if (!memory.ok()) Crash("SIM_GPU_MEMORY: " + std::string(memory.status().message()));
  return {*habits, *memory, Count("SIM_GPU_DEVICES"), Count("SIM_GPU_SEED"),
          Variable("SIM_GPU_FAULTS", "")};
}

}  // namespace

const Settings& TheSettings() {
  static const Settings& settings = *new Settings(ReadSettings());
  return settings;
}

void Crash(const std::string& why) {
  PrintLine("sim_gpu", why);
  std::abort();
}

}  // namespace clutch::sim

#include "daemon/jobs/device_match.h"

#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "gpu-backend/opencl/driver.h"
#include "proto/base/text.h"

namespace clutch::daemon {
namespace {

enum class Rule {
  // These two must be equal, the first only for Match::kSameModel.
  kTrait,
  kLayout,
  kAtLeast,
  kSizesAtLeast,
  kBits,
  kWords,
  kVersion,
  kIgnored
};

struct Query {
  cl_uint name;
  const char* label;
  Rule rule;
  bool is_text = false;
};

#define QUERY(name, ...) \
  Query { name, #name, Rule::__VA_ARGS__ }

// The likeliest differences come first.
constexpr Query kQueries[] = {
    QUERY(CL_DEVICE_TYPE, kLayout),
    QUERY(CL_DEVICE_NAME, kTrait, true),
    QUERY(CL_DEVICE_VENDOR, kTrait, true),
    QUERY(CL_DEVICE_MAX_COMPUTE_UNITS, kTrait),
    QUERY(CL_DEVICE_GLOBAL_MEM_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_MEM_ALLOC_SIZE, kAtLeast),
    QUERY(CL_DEVICE_VERSION, kVersion),
    QUERY(CL_DEVICE_OPENCL_C_VERSION, kVersion),
    QUERY(CL_DEVICE_EXTENSIONS, kWords),
    QUERY(CL_DEVICE_IL_VERSION, kWords),
    QUERY(CL_DEVICE_BUILT_IN_KERNELS, kWords),
    QUERY(CL_DEVICE_ADDRESS_BITS, kLayout),
    QUERY(CL_DEVICE_ENDIAN_LITTLE, kLayout),
    QUERY(CL_DEVICE_MEM_BASE_ADDR_ALIGN, kLayout),
    QUERY(CL_DEVICE_MAX_WORK_GROUP_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_WORK_ITEM_SIZES, kSizesAtLeast),
    QUERY(CL_DEVICE_LOCAL_MEM_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_CONSTANT_ARGS, kAtLeast),
    QUERY(CL_DEVICE_MAX_PARAMETER_SIZE, kAtLeast),
    QUERY(CL_DEVICE_PRINTF_BUFFER_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE, kAtLeast),
    QUERY(CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE, kAtLeast),
    QUERY(CL_DEVICE_PIPE_MAX_PACKET_SIZE, kAtLeast),
    QUERY(CL_DEVICE_COMPILER_AVAILABLE, kAtLeast),
    QUERY(CL_DEVICE_LINKER_AVAILABLE, kAtLeast),
    QUERY(CL_DEVICE_IMAGE_SUPPORT, kAtLeast),
    QUERY(CL_DEVICE_IMAGE2D_MAX_WIDTH, kAtLeast),
    QUERY(CL_DEVICE_IMAGE2D_MAX_HEIGHT, kAtLeast),
    QUERY(CL_DEVICE_IMAGE3D_MAX_WIDTH, kAtLeast),
    QUERY(CL_DEVICE_IMAGE3D_MAX_HEIGHT, kAtLeast),
    QUERY(CL_DEVICE_IMAGE3D_MAX_DEPTH, kAtLeast),
    QUERY(CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, kAtLeast),
    QUERY(CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, kAtLeast),
    QUERY(CL_DEVICE_MAX_READ_IMAGE_ARGS, kAtLeast),
    QUERY(CL_DEVICE_MAX_WRITE_IMAGE_ARGS, kAtLeast),
    QUERY(CL_DEVICE_MAX_SAMPLERS, kAtLeast),
    QUERY(CL_DEVICE_SINGLE_FP_CONFIG, kBits),
    QUERY(CL_DEVICE_DOUBLE_FP_CONFIG, kBits),
    QUERY(CL_DEVICE_HALF_FP_CONFIG, kBits),
    QUERY(CL_DEVICE_QUEUE_PROPERTIES, kBits),
    QUERY(CL_DEVICE_SVM_CAPABILITIES, kBits),
    QUERY(CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES, kBits),
    QUERY(CL_DEVICE_ATOMIC_FENCE_CAPABILITIES, kBits),
    // The same as others above, in another form.
    QUERY(CL_DEVICE_NUMERIC_VERSION, kIgnored),
    QUERY(CL_DEVICE_EXTENSIONS_WITH_VERSION, kIgnored),
    QUERY(CL_DEVICE_ILS_WITH_VERSION, kIgnored),
    QUERY(CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION, kIgnored),
    // No other card or driver could keep these. PoCL gives each device a vendor id of its own.
    QUERY(CL_DEVICE_VENDOR_ID, kIgnored),
    QUERY(CL_DEVICE_MAX_CLOCK_FREQUENCY, kIgnored),
    QUERY(CL_DRIVER_VERSION, kIgnored),
    QUERY(CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED, kIgnored),
    QUERY(CL_DEVICE_UUID_KHR, kIgnored),
    QUERY(CL_DRIVER_UUID_KHR, kIgnored),
    QUERY(CL_DEVICE_LUID_KHR, kIgnored),
    QUERY(CL_DEVICE_NODE_MASK_KHR, kIgnored),
    QUERY(CL_DEVICE_PCI_BUS_INFO_KHR, kIgnored),
    QUERY(CL_DEVICE_TOPOLOGY_AMD, kIgnored),
    QUERY(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD, kIgnored),
    {0x4036, "CL_DEVICE_PROFILING_TIMER_OFFSET_AMD", Rule::kIgnored},
    {0x4008, "CL_DEVICE_PCI_BUS_ID_NV", Rule::kIgnored},
    {0x4009, "CL_DEVICE_PCI_SLOT_ID_NV", Rule::kIgnored},
    {0x400A, "CL_DEVICE_PCI_DOMAIN_ID_NV", Rule::kIgnored},
};

#undef QUERY

std::set<std::string> WordsOf(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar(" ;"), absl::SkipEmpty());
}

// Empty if `other` keeps it true.
std::string Difference(const Query& query, const InfoMap& seen, const InfoMap& other, Match match) {
  const cl_uint name = query.name;
  const auto number = [&](const InfoMap& info) { return info.Get<uint64_t>(name); };
  const auto shown = [&](const InfoMap& info) {
    if (query.is_text || query.rule == Rule::kVersion)
      return '"' + Printable(info.Text(name)) + '"';
    return absl::StrCat(number(info));
  };
  bool holds = true;
  switch (query.rule) {
    case Rule::kTrait:
    case Rule::kLayout:
      holds = (query.rule == Rule::kTrait && match == Match::kCapable) ||
              (other.contains(name) && other.at(name) == seen.at(name));
      break;
    case Rule::kAtLeast:
      holds = number(other) >= number(seen);
      break;
    case Rule::kSizesAtLeast: {
      using Sizes = std::array<size_t, 3>;
      if (std::ranges::equal(other.Get<Sizes>(name), seen.Get<Sizes>(name), std::greater_equal()))
        break;
      return "are smaller there";
    }
    case Rule::kBits:
      holds = (number(seen) & ~number(other)) == 0;
      break;
    case Rule::kWords: {
      const std::set<std::string> there = WordsOf(other.Text(name));
      for (const std::string& word : WordsOf(seen.Text(name))) {
        if (!there.contains(word)) return "lacks " + Printable(word) + " there";
      }
      break;
    }
    case Rule::kVersion:
      holds = ParseOpenClVersion(other.Text(name)) >= ParseOpenClVersion(seen.Text(name));
      break;
    case Rule::kIgnored:
      break;
  }
  return holds
             ? ""
             : absl::StrCat("is ", shown(other), " there, and the program was told ", shown(seen));
}

}  // namespace

absl::Status CheckStandsIn(const wire::Device& seen, const wire::Device& other, Match match) {
  InfoMap unchecked(seen.info());
  const InfoMap there(other.info());
  const auto check = [&](const Query& query, std::string_view label) {
    const std::string difference =
        unchecked.contains(query.name) ? Difference(query, unchecked, there, match) : "";
    unchecked.erase(query.name);
    return difference.empty()
               ? absl::OkStatus()
               : absl::FailedPreconditionError(std::string(label) + " " + difference);
  };
  for (const Query& query : kQueries) RETURN_IF_ERROR(check(query, query.label));
  while (!unchecked.empty()) {
    const cl_uint name = unchecked.begin()->first;
    RETURN_IF_ERROR(
        check({name, "", Rule::kTrait}, absl::StrFormat("the device query 0x%X", name)));
  }
  if (seen.uses_host_pointers() > other.uses_host_pointers() ||
      seen.shares_host_memory() > other.shares_host_memory() ||
      seen.shares_images() > other.shares_images())
    return absl::FailedPreconditionError("it does not work on the program's own pages");
  return absl::OkStatus();
}

}  // namespace clutch::daemon

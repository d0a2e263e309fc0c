#include "client/platform/capabilities.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace clutch::client {
namespace {

// A name that ends in an underscore stands for all that begin with it.
constexpr absl::string_view kServedExtensions[] = {
    // The kernel language.
    "cl_khr_3d_image_writes", "cl_khr_async_work_group_copy_fence", "cl_khr_byte_addressable_store",
    "cl_khr_expect_assume", "cl_khr_extended_async_copies", "cl_khr_extended_bit_ops",
    "cl_khr_fp16", "cl_khr_fp64", "cl_khr_global_int32_", "cl_khr_int64_",
    "cl_khr_integer_dot_product", "cl_khr_local_int32_", "cl_khr_select_fprounding_mode",
    "cl_khr_spir", "cl_khr_spirv_", "cl_khr_srgb_image_writes", "cl_khr_subgroup_",
    "cl_khr_work_group_uniform_arithmetic", "cl_ext_atomic_counters_", "cl_ext_cxx_for_opencl",
    "cl_ext_float_atomics", "cles_khr_int64", "cl_amd_fp64", "cl_amd_media_ops",
    "cl_amd_media_ops2", "cl_amd_popcnt", "cl_amd_printf", "cl_amd_vec3", "cl_amd_assembly_program",
    "cl_nv_compiler_options", "cl_nv_pragma_unroll", "cl_arm_integer_dot_product_",
    "cl_arm_core_id", "cl_intel_subgroups", "cl_intel_subgroups_",
    "cl_intel_required_subgroup_size",
    // Device queries.
    "cl_khr_device_uuid", "cl_khr_extended_versioning", "cl_khr_pci_bus_info",
    "cl_amd_device_attribute_query", "cl_nv_device_attribute_query",
    // Core features under their older names.
    "cl_khr_create_command_queue", "cl_khr_depth_images", "cl_khr_icd", "cl_khr_il_program",
    "cl_khr_image2d_from_buffer", "cl_khr_subgroups"};

bool IsServedExtension(absl::string_view name) {
  return std::ranges::any_of(kServedExtensions, [&](absl::string_view served) {
    return served.back() == '_' ? absl::StartsWith(name, served) : name == served;
  });
}

template <typename Keep>
void FilterVersioned(InfoMap& info, cl_uint name, Keep keep) {
  if (!info.contains(name)) return;
  const std::string all = std::exchange(info.at(name), "");
  for (size_t at = 0; at + sizeof(cl_name_version) <= all.size(); at += sizeof(cl_name_version)) {
    if (keep(&all[at + offsetof(cl_name_version, name)])) {
      info.at(name).append(all, at, sizeof(cl_name_version));
    }
  }
}

void FilterExtensions(InfoMap& info, cl_uint plain, cl_uint versioned) {
  std::vector<std::string> names = absl::StrSplit(info.Text(plain), ' ', absl::SkipEmpty());
  std::erase_if(names, std::not_fn(IsServedExtension));
  info.ReplaceText(plain, absl::StrJoin(names, " "));
  FilterVersioned(info, versioned, IsServedExtension);
}

}  // namespace

InfoMap ServedPlatformInfo(InfoMap info, const std::string& remote_address) {
  const std::string where = remote_address.empty() ? "" : " on " + remote_address;
  info.ReplaceText(CL_PLATFORM_NAME, info.Text(CL_PLATFORM_NAME) + " (Clutch" + where + ")");
  info[CL_PLATFORM_ICD_SUFFIX_KHR] = std::string("CLUTCH") + '\0';
  FilterExtensions(info, CL_PLATFORM_EXTENSIONS, CL_PLATFORM_EXTENSIONS_WITH_VERSION);
  // The application's clock is not the worker's.
  info.Replace<cl_ulong>(CL_PLATFORM_HOST_TIMER_RESOLUTION, 0);
  return info;
}

InfoMap ServedDeviceInfo(InfoMap info, bool works_in_place) {
  FilterExtensions(info, CL_DEVICE_EXTENSIONS, CL_DEVICE_EXTENSIONS_WITH_VERSION);

  // Only on a CPU device can shared pages take the place of the driver's allocation.
  cl_device_svm_capabilities svm = CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
  if (works_in_place && (info.Get<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU)) {
    svm |= CL_DEVICE_SVM_FINE_GRAIN_BUFFER | CL_DEVICE_SVM_ATOMICS;
  }
  info.Replace(CL_DEVICE_SVM_CAPABILITIES, svm & info.Get<cl_bitfield>(CL_DEVICE_SVM_CAPABILITIES));

  // There are no queues on the device.
  info.Replace<cl_bitfield>(CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES, 0);
  info.Replace<cl_bitfield>(CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES, 0);
  for (const cl_uint name :
       {CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE, CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE,
        CL_DEVICE_MAX_ON_DEVICE_QUEUES, CL_DEVICE_MAX_ON_DEVICE_EVENTS}) {
    info.Replace<cl_uint>(name, 0);
  }
  FilterVersioned(info, CL_DEVICE_OPENCL_C_FEATURES,
                  [](absl::string_view name) { return name != "__opencl_c_device_enqueue"; });
  return info;
}

}  // namespace clutch::client

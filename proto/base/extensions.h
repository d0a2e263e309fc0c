// The OpenCL extensions that work through Clutch, each with what it adds. A driver's others are
// hidden: they add calls, or flags whose meaning the ICD would have to know.
#pragma once

#include <cstdint>
#include <string_view>

namespace clutch {

// Parameter names. Numbers stand here because Debian 12's headers lack many of them.
struct NameRange {
  constexpr bool Contains(uint64_t name) const { return name >= first && name <= last; }

  uint32_t first = 1;
  uint32_t last = 0;
};

struct Extension {
  // One that ends in an underscore stands for all that begin with it.
  std::string_view name;
  NameRange device_queries;
  // Device queries that give an array of pointers to text. On the wire, the texts follow each
  // other.
  NameRange text_list_queries;
  NameRange work_group_queries;
  // Properties of a queue that only ask for a share of the device, which is the daemon's to give.
  NameRange queue_hints;
  // Plain numbers, which are passed to the driver.
  NameRange context_properties;
  std::string_view call;
};

inline constexpr Extension kExtensions[] = {
    // The kernel language.
    {"cl_amd_c11_atomics"},
    {"cl_amd_fp64"},
    {"cl_amd_media_ops"},
    {"cl_amd_media_ops2"},
    {"cl_amd_popcnt"},
    {"cl_amd_printf"},
    {"cl_amd_vec3"},
    {"cl_arm_core_id"},
    {"cl_arm_integer_dot_product_"},
    {"cl_ext_atomic_counters_", {0x4032, 0x4032}},
    {"cl_ext_cxx_for_opencl", {0x4230, 0x4230}},
    {"cl_ext_float_atomics", {0x4231, 0x4233}},
    {"cl_intel_bfloat16"},
    {"cl_intel_bfloat16_conversions"},
    {"cl_intel_devicelib_assert"},
    {.name = "cl_intel_required_subgroup_size",
     .device_queries = {0x4108, 0x4108},
     .work_group_queries = {0x4109, 0x4109}},
    {"cl_intel_sigmoid"},
    {"cl_intel_spirv_subgroups"},
    {"cl_intel_split_work_group_barrier"},
    {"cl_intel_subgroup_"},
    {"cl_intel_subgroups"},
    {"cl_intel_subgroups_"},
    {"cl_intel_vec_len_hint"},
    {"cl_khr_3d_image_writes"},
    {"cl_khr_async_work_group_copy_fence"},
    {"cl_khr_byte_addressable_store"},
    {"cl_khr_expect_assume"},
    {"cl_khr_extended_async_copies"},
    {"cl_khr_extended_bit_ops"},
    {"cl_khr_fp16"},
    {"cl_khr_fp64"},
    {"cl_khr_global_int32_"},
    {"cl_khr_int64_"},
    {"cl_khr_integer_dot_product", {0x1073, 0x1075}},
    {"cl_khr_kernel_clock", {0x1076, 0x1076}},
    {"cl_khr_local_int32_"},
    {"cl_khr_select_fprounding_mode"},
    {"cl_khr_spir", {0x40E0, 0x40E0}},
    {"cl_khr_spirv_"},
    {"cl_khr_srgb_image_writes"},
    {"cl_khr_subgroup_"},
    {"cl_khr_subgroup_named_barrier", {0x2035, 0x2035}},
    {"cl_khr_work_group_uniform_arithmetic"},
    {"cl_nv_compiler_options"},
    {"cl_nv_pragma_unroll"},
    {"cles_khr_int64"},
    // Queries and properties.
    {.name = "cl_amd_device_attribute_query",
     .device_queries = {0x4030, 0x404E},
     .queue_hints = {0x404F, 0x4050},
     .context_properties = {0x403F, 0x403F}},
    {"cl_intel_device_attribute_query", {0x4250, 0x4256}},
    {"cl_khr_device_uuid", {0x106A, 0x106E}},
    {"cl_khr_extended_versioning"},
    {.name = "cl_khr_initialize_memory", .context_properties = {0x2030, 0x2030}},
    {"cl_khr_pci_bus_info", {0x410F, 0x410F}},
    {.name = "cl_khr_priority_hints", .queue_hints = {0x1096, 0x1096}},
    {.name = "cl_khr_spirv_queries",
     .device_queries = {0x12BB, 0x12BB},
     .text_list_queries = {0x12B9, 0x12BA}},
    {.name = "cl_khr_throttle_hints", .queue_hints = {0x1097, 0x1097}},
    {"cl_nv_device_attribute_query", {0x4000, 0x400A}},
    // Calls, and core features under their older names.
    {.name = "cl_amd_assembly_program", .call = "clCreateProgramWithAssemblyAMD"},
    {.name = "cl_khr_create_command_queue", .call = "clCreateCommandQueueWithPropertiesKHR"},
    {"cl_khr_depth_images"},
    {.name = "cl_khr_icd", .call = "clIcdGetPlatformIDsKHR"},
    {.name = "cl_khr_il_program", .call = "clCreateProgramWithILKHR"},
    {"cl_khr_image2d_from_buffer"},
    {.name = "cl_khr_subgroups", .call = "clGetKernelSubGroupInfoKHR"},
};

// The first extension that has the name in that range, or null.
constexpr const Extension* ExtensionWith(NameRange Extension::* range, uint64_t name) {
  for (const Extension& extension : kExtensions) {
    if ((extension.*range).Contains(name)) return &extension;
  }
  return nullptr;
}

// Clutch's own extension, by which a program can tell it from the driver. Its query of a platform
// gives the daemon's address, as text, and that of a device its id there, as a cl_uint.
inline constexpr char kOwnExtension[] = "cl_clutch_server";
inline constexpr uint32_t kPlatformServer = 0xC1070001;
inline constexpr uint32_t kDeviceId = 0xC1070002;

}  // namespace clutch

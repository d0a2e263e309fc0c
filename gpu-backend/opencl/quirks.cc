#include "gpu-backend/opencl/quirks.h"

#include "gpu-backend/opencl/opencl.h"

namespace clutch::gpu {
namespace {

constexpr cl_uint kAmd = 0x1002;
constexpr cl_uint kNvidia = 0x10de;

// A field that is left out matches any device.
struct KnownDriver {
  cl_uint vendor = 0;
  cl_device_type type = CL_DEVICE_TYPE_ALL;
  const char* platform = nullptr;
  // A query that only this driver answers.
  cl_device_info answers = CL_DEVICE_TYPE;
  Quirks quirks;
};

// The first match counts.
constexpr KnownDriver kKnownDrivers[] = {
    {.vendor = kNvidia,
     .quirks = {.kernel_interface = KernelInterface::kNvidia,
                .needs_brief_sub_buffers = true,
                .failures_are_sticky = true,
                .argument_info_breaks_links = true,
                .listing_kernels_is_unsafe = true}},
    {.type = CL_DEVICE_TYPE_CPU,
     .platform = "Portable Computing Language",
     .quirks = {.kernel_interface = KernelInterface::kNone, .reports_running = true}},
    {.type = CL_DEVICE_TYPE_CPU, .quirks = {KernelInterface::kNone}},
    // ROCm, and then Mesa.
    {.answers = CL_DEVICE_TOPOLOGY_AMD,
     .quirks = {.kernel_interface = KernelInterface::kAmdCompute,
                .always_has_argument_info = true,
                .counts_constants_as_variables = true}},
    {.vendor = kAmd,
     .type = CL_DEVICE_TYPE_GPU,
     .quirks = {.kernel_interface = KernelInterface::kAmdRenderNode,
                .copies_unshared_pages = true}},
    {.platform = "rusticl", .quirks = {.copies_unshared_pages = true}},
};

}  // namespace

Quirks QuirksOf(const InfoMap& platform, const InfoMap& device) {
  for (const KnownDriver& known : kKnownDrivers) {
    if ((known.vendor == 0 || known.vendor == device.Get<cl_uint>(CL_DEVICE_VENDOR_ID)) &&
        (known.type & device.Get<cl_device_type>(CL_DEVICE_TYPE)) &&
        (known.platform == nullptr || known.platform == platform.Text(CL_PLATFORM_NAME)) &&
        device.contains(known.answers)) {
      return known.quirks;
    }
  }
  return {};
}

Quirks QuirksOf(cl_device_id handle) {
  const cl_icd_dispatch& api = Api(handle);
  InfoMap platform;
  platform[CL_PLATFORM_NAME] =
      QueryText(api.clGetPlatformInfo, PlatformOf(handle), CL_PLATFORM_NAME);
  // Only what the table asks for, since some drivers take long over other queries.
  InfoMap device;
  const auto ask = [&](cl_device_info name) {
    if (auto bytes = Query(api.clGetDeviceInfo, handle, name)) device[name] = *std::move(bytes);
  };
  ask(CL_DEVICE_VENDOR_ID);
  for (const KnownDriver& known : kKnownDrivers) ask(known.answers);
  return QuirksOf(platform, device);
}

}  // namespace clutch::gpu

#include "gpu-backend/quirks.h"

#include "gpu-backend/driver.h"

namespace clutch::gpu {

Quirks QuirksOf(cl_device_id device) {
  const cl_icd_dispatch& api = Api(device);
  const bool is_nvidia =
      QueryValue<cl_uint>(api.clGetDeviceInfo, device, CL_DEVICE_VENDOR_ID) == kNvidiaVendorId;
  const bool is_pocl = QueryText(api.clGetPlatformInfo, PlatformOf(device), CL_PLATFORM_NAME) ==
                       "Portable Computing Language";
  return {.needs_brief_sub_buffers = is_nvidia,
          .failures_are_sticky = is_nvidia,
          .reports_running = is_pocl && IsCpu(device)};
}

}  // namespace clutch::gpu

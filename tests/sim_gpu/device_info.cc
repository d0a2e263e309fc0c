// What a device says of itself: PoCL's answers, except where a habit has its own.
#include "absl/strings/str_cat.h"
#include "gpu-backend/opencl/driver.h"
#include "tests/sim_gpu/entries.h"

namespace clutch::sim {
namespace {

std::string Extensions(const Habits& habits) {
  return gpu::QueryText(Pocl().clGetDeviceInfo, ThePlatform().cpu, CL_DEVICE_EXTENSIONS) +
         (habits.is_rocm     ? " cl_amd_device_attribute_query cl_amd_assembly_program"
          : habits.is_recent ? " cl_khr_kernel_clock cl_khr_spirv_queries cl_ext_float_atomics"
                             : "");
}

// False if it is none of ROCm's own answers.
bool AnswerAsRocm(const Device& device, cl_uint name, const Result& result) {
  constexpr cl_uint kRealTimeQueues = 0x404D;
  constexpr cl_uint kRealTimeUnits = 0x404E;
  if (name == CL_DEVICE_VERSION) {
    result.Text("OpenCL 2.0 ");
  } else if (name == CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) {
    Try(CL_INVALID_VALUE);
  } else if (name == CL_DEVICE_TOPOLOGY_AMD) {
    // The partitions of one card.
    cl_device_topology_amd topology = {};
    topology.pcie.bus = 3;
    topology.pcie.function = static_cast<cl_char>(&device - ThePlatform().devices.data());
    result.Value<cl_device_topology_amd>(topology);
  } else if (name == CL_DEVICE_GLOBAL_FREE_MEMORY_AMD) {
    const size_t kib = (TheSettings().memory_bytes - device.used_bytes) / 1024;
    size_t figures[] = {kib, kib};
    result.Array(std::span(figures, result.capacity < sizeof figures ? 1 : 2));
  } else if (name == kRealTimeQueues || name == kRealTimeUnits) {
    result.Value<cl_uint>(2);
  } else {
    return false;
  }
  return true;
}

bool AnswerAsRecent(cl_uint name, const Result& result) {
  constexpr cl_uint kKernelClock = 0x1076;
  constexpr cl_uint kSpirvExtensions = 0x12BA;
  constexpr cl_uint kSpirvCapabilities = 0x12BB;
  constexpr cl_uint kFloatAtomics = 0x4231;
  if (name == CL_DEVICE_VERSION) {
    result.Text("OpenCL 3.1 ");
  } else if (name == CL_DEVICE_NUMERIC_VERSION) {
    result.Value<cl_version>(CL_MAKE_VERSION(3, 1, 0));
  } else if (name == kKernelClock || name == kSpirvCapabilities || name == kFloatAtomics) {
    result.Value<cl_bitfield>(1);
  } else if (name == kSpirvExtensions) {
    const char* names[] = {"SPV_KHR_expect_assume", "SPV_KHR_shader_clock"};
    result.Array(std::span<const char*>(names));
  } else {
    return false;
  }
  return true;
}

void GetDeviceInfo(cl_device_id device, cl_uint name, size_t capacity, void* value, size_t* size) {
  const Habits& habits = TheSettings().habits;
  const Result result = {capacity, value, size};
  if (habits.is_rocm && AnswerAsRocm(Device::From(device), name, result)) return;
  if (habits.is_recent && AnswerAsRecent(name, result)) return;
  switch (name) {
    case CL_DEVICE_EXTENSIONS:
      return result.Text(Extensions(habits));
    case CL_DEVICE_PLATFORM:
      return result.Value<cl_platform_id>(ThePlatform().handle());
    case CL_DEVICE_TYPE:
      return result.Value<cl_device_type>(CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_NAME:
      return result.Text(absl::StrCat("Simulated GPU (", habits.name, ")"));
    case CL_DEVICE_VENDOR_ID:
      return result.Value<cl_uint>(habits.vendor_id);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
      return result.Value<cl_ulong>(TheSettings().memory_bytes);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
    case CL_DEVICE_PARTITION_MAX_SUB_DEVICES:
      return result.Value<cl_uint>(0);
    case CL_DEVICE_EXECUTION_CAPABILITIES:
      return result.Value<cl_bitfield>(CL_EXEC_KERNEL);
    case CL_DEVICE_BUILT_IN_KERNELS:
    case CL_DEVICE_IL_VERSION:
      return result.Text("");
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
      return result.Value<size_t>(habits.device_group_limit);
    case CL_DEVICE_SVM_CAPABILITIES:
      return result.Value<cl_bitfield>(habits.has_svm ? CL_DEVICE_SVM_COARSE_GRAIN_BUFFER : 0);
    case CL_DEVICE_QUEUE_PROPERTIES:
      return result.Value<cl_bitfield>(
          CL_QUEUE_PROFILING_ENABLE |
          (habits.reports_out_of_order ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0));
    default:
      Try(Pocl().clGetDeviceInfo(ThePlatform().cpu, name, capacity, value, size));
  }
}

}  // namespace

void AddDeviceInfoEntry(cl_icd_dispatch& table) { SIM_ENTRY(clGetDeviceInfo, GetDeviceInfo); }

}  // namespace clutch::sim

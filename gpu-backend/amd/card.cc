#include "gpu-backend/amd/card.h"

#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <unistd.h>
#include <xf86drm.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/files.h"

namespace clutch::gpu::amd {
namespace {

namespace fs = std::filesystem;

constexpr char kNodeFolders[] = "/sys/class/drm";

std::string FamilyName(uint32_t family) {
  switch (family) {
    case AMDGPU_FAMILY_SI:
      return "Southern Islands";
    case AMDGPU_FAMILY_CI:
      return "Sea Islands";
    case AMDGPU_FAMILY_KV:
      return "Kaveri";
    case AMDGPU_FAMILY_VI:
      return "Volcanic Islands";
    case AMDGPU_FAMILY_CZ:
      return "Carrizo";
    case AMDGPU_FAMILY_AI:
      return "Vega";
    case AMDGPU_FAMILY_RV:
      return "Raven";
    case AMDGPU_FAMILY_NV:
      return "Navi";
    case AMDGPU_FAMILY_VGH:
      return "Van Gogh";
    case AMDGPU_FAMILY_YC:
      return "Yellow Carp";
    // Debian 12's headers stop short of the later ones.
    case 145:
      return "GC 11.0.0";
    case 148:
      return "GC 11.0.1";
    case 149:
      return "GC 10.3.6";
    case 150:
      return "GC 11.5.0";
    case 151:
      return "GC 10.3.7";
    case 152:
      return "GC 12.0.0";
    default:
      return absl::StrCat("family ", family);
  }
}

absl::Status Failure(const Node& node, const char* what, int negative_errno) {
  return absl::UnavailableError(
      absl::StrCat(node.path, ": ", what, ": ", std::strerror(-negative_errno)));
}

// One of the kernel's settings and states for runtime power management.
std::string PowerFile(const Node& node, const char* name) {
  return ReadFile(kNodeFolders / fs::path(node.path).filename() / "device/power" / name)
      .value_or("");
}

}  // namespace

std::vector<std::string> FindPartitionNodes() {
  std::vector<std::string> nodes;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(kNodeFolders, ignored)) {
    const std::string name = entry.path().filename();
    const std::string device = fs::canonical(entry.path() / "device", ignored).filename();
    if (name.starts_with("renderD") && device.starts_with("amdgpu_xcp"))
      nodes.push_back("/dev/dri/" + name);
  }
  return nodes;
}

std::vector<Node> FindNodes() {
  drmDevicePtr devices[256];
  const int count =
      std::min<int>(drmGetDevices2(0, devices, std::size(devices)), std::size(devices));
  std::vector<Node> nodes;
  for (int i = 0; i < count; ++i) {
    const drmDevice& device = *devices[i];
    if (device.bustype == DRM_BUS_PCI && device.deviceinfo.pci->vendor_id == kVendorId &&
        (device.available_nodes & (1 << DRM_NODE_RENDER))) {
      const drmPciBusInfo& pci = *device.businfo.pci;
      nodes.push_back({device.nodes[DRM_NODE_RENDER], {pci.domain, pci.bus, pci.dev, pci.func}});
    }
  }
  if (count > 0) drmFreeDevices(devices, count);
  return nodes;
}

absl::StatusOr<std::unique_ptr<Card>> Card::Open(const Node& node) {
  const int fd = open(node.path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return Failure(node, "cannot open", -errno);
  std::unique_ptr<Card> card(new Card);
  uint32_t major = 0;
  uint32_t minor = 0;
  int error = amdgpu_device_initialize(fd, &major, &minor, &card->device_);
  close(fd);  // libdrm keeps a duplicate.
  if (error != 0) return Failure(node, "not usable as an amdgpu device", error);

  drm_amdgpu_info_device device = {};
  drm_amdgpu_memory_info memory = {};
  error = amdgpu_query_info(card->device_, AMDGPU_INFO_DEV_INFO, sizeof device, &device);
  if (error != 0) return Failure(node, "cannot query the device", error);
  error = amdgpu_query_info(card->device_, AMDGPU_INFO_MEMORY, sizeof memory, &memory);
  if (error != 0) return Failure(node, "cannot query its memory", error);
  error = amdgpu_cs_ctx_create(card->device_, &card->witness_);
  if (error != 0) return Failure(node, "cannot create a context", error);

  const char* name = amdgpu_get_marketing_name(card->device_);
  card->info_ = {.node = node,
                 .name = name ? name : absl::StrFormat("AMD GPU %04x", device.device_id),
                 .family = FamilyName(device.family),
                 .compute_units = device.cu_active_number,
                 .vram_bytes = memory.vram.total_heap_size,
                 .gtt_bytes = memory.gtt.total_heap_size,
                 .integrated = (device.ids_flags & AMDGPU_IDS_FLAGS_FUSION) != 0,
                 .can_sleep = !PowerFile(node, "control").starts_with("on")};
  return card;
}

Card::~Card() {
  if (later_witness_ != nullptr) amdgpu_cs_ctx_free(later_witness_);
  if (witness_ != nullptr) amdgpu_cs_ctx_free(witness_);
  if (device_ != nullptr) amdgpu_device_deinitialize(device_);
}

bool Card::IsAsleep() const {
  return PowerFile(info_.node, "runtime_status").starts_with("suspended");
}

Sensors Card::ReadSensors() const {
  const auto sensor = [this](unsigned type) -> std::optional<uint32_t> {
    uint32_t value = 0;
    if (amdgpu_query_sensor_info(device_, type, sizeof value, &value) != 0) return std::nullopt;
    return value;
  };
  const auto usage = [this](unsigned heap) -> std::optional<uint64_t> {
    uint64_t value = 0;
    if (amdgpu_query_info(device_, heap, sizeof value, &value) != 0) return std::nullopt;
    return value;
  };
  return {.load_percent = sensor(AMDGPU_INFO_SENSOR_GPU_LOAD),
          .vram_used_bytes = usage(AMDGPU_INFO_VRAM_USAGE),
          .gtt_used_bytes = usage(AMDGPU_INFO_GTT_USAGE),
          .temperature_millicelsius = sensor(AMDGPU_INFO_SENSOR_GPU_TEMP),
          .power_watts = sensor(AMDGPU_INFO_SENSOR_GPU_AVG_POWER),
          .core_clock_mhz = sensor(AMDGPU_INFO_SENSOR_GFX_SCLK),
          .memory_clock_mhz = sensor(AMDGPU_INFO_SENSOR_GFX_MCLK)};
}

Health Card::CheckHealth() {
  uint64_t flags = 0;
  // An unplugged device answers every ioctl with ENODEV. Other errors prove nothing.
  if (amdgpu_cs_query_reset_state2(witness_, &flags) == -ENODEV) return Health::kGone;
  if (flags & AMDGPU_CTX_QUERY2_FLAGS_VRAMLOST) return Health::kLostVram;
  if (later_witness_ != nullptr && amdgpu_cs_query_reset_state2(later_witness_, &flags) != 0)
    return Health::kWell;
  // The kernel counts resets for the whole card, even those of one ring.
  amdgpu_context* next = nullptr;
  if (!(flags & AMDGPU_CTX_QUERY2_FLAGS_RESET) || amdgpu_cs_ctx_create(device_, &next) != 0)
    return Health::kWell;
  if (amdgpu_context* last = std::exchange(later_witness_, next)) amdgpu_cs_ctx_free(last);
  return Health::kReset;
}

}  // namespace clutch::gpu::amd

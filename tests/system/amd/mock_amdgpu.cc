// Preloaded into the daemon and its workers, this answers the amdgpu driver's ioctls, so that the
// real libdrm and Mesa run without a card. The test makes the device nodes and the sysfs folders,
// where files named mock_* give each card's state. Nothing is executed.
#include <fcntl.h>
#include <libdrm/amdgpu_drm.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstring>
#include <fstream>
#include <string>

namespace {

constexpr unsigned kDrmMajor = 226;
constexpr uint64_t kGiB = uint64_t{1} << 30;

std::atomic<uint32_t> next_handle = 1;

struct Card {
  explicit Card(int fd) {
    struct stat file = {};
    if (fstat(fd, &file) == 0 && S_ISCHR(file.st_mode) && major(file.st_rdev) == kDrmMajor) {
      folder = "/sys/dev/char/226:" + std::to_string(minor(file.st_rdev)) + "/device/";
    }
  }

  // Zero if the file is absent.
  uint32_t Read(const std::string& name) const {
    uint32_t value = 0;
    std::ifstream(folder + "mock_" + name) >> value;
    return value;
  }

  std::string folder;
};

template <typename Value>
int Give(const drm_amdgpu_info& request, const Value& value) {
  std::memcpy(reinterpret_cast<void*>(request.return_pointer), &value,
              std::min<size_t>(request.return_size, sizeof value));
  return 0;
}

// A Radeon VII, or the graphics of a Ryzen.
drm_amdgpu_info_device DeviceInfo(bool apu) {
  drm_amdgpu_info_device device = {};
  device.device_id = apu ? 0x15dd : 0x66af;
  device.pci_rev = 0xc1;
  device.external_rev = apu ? 0x02 : 0x28;
  device.family = apu ? AMDGPU_FAMILY_RV : AMDGPU_FAMILY_AI;
  device.ids_flags = apu ? AMDGPU_IDS_FLAGS_FUSION : 0;
  device.num_shader_engines = apu ? 1 : 4;
  device.num_shader_arrays_per_engine = 1;
  device.num_cu_per_sh = apu ? 11 : 15;
  device.cu_active_number = device.num_shader_engines * device.num_cu_per_sh;
  for (uint32_t engine = 0; engine < device.num_shader_engines; ++engine)
    device.cu_bitmap[engine][0] = (1 << device.num_cu_per_sh) - 1;
  device.num_rb_pipes = apu ? 2 : 16;
  device.enabled_rb_pipes_mask = (1 << device.num_rb_pipes) - 1;
  device.gpu_counter_freq = 25'000;
  device.max_engine_clock = 1'800'000;
  device.max_memory_clock = 1'000'000;
  device.virtual_address_offset = 2 << 20;
  device.virtual_address_max = uint64_t{1} << 47;
  device.high_va_offset = 0xffff800000000000;
  device.high_va_max = 0xffffffffffe00000;
  device.virtual_address_alignment = device.gart_page_size = 4096;
  device.pte_fragment_size = 2 << 20;
  device.vram_type = AMDGPU_VRAM_TYPE_HBM;
  device.vram_bit_width = 4096;
  device.wave_front_size = 64;
  device.num_tcc_blocks = 16;
  return device;
}

int AnswerInfo(const Card& card, const drm_amdgpu_info& request) {
  constexpr uint32_t kAddressConfigRegister = 0x263e;
  const bool apu = card.Read("apu") != 0;
  const drm_amdgpu_heap_info vram = {apu ? kGiB : 16 * kGiB, apu ? kGiB : 16 * kGiB, 0, kGiB};
  const drm_amdgpu_heap_info gtt = {8 * kGiB, 8 * kGiB, 0, kGiB};
  std::memset(reinterpret_cast<void*>(request.return_pointer), 0, request.return_size);
  if (card.Read("failing_query") == request.query + 1) return EIO;
  switch (request.query) {
    case AMDGPU_INFO_ACCEL_WORKING:
      return Give(request, 1);
    case AMDGPU_INFO_DEV_INFO:
      return Give(request, DeviceInfo(apu));
    case AMDGPU_INFO_MEMORY:
      return Give(request, drm_amdgpu_memory_info{vram, vram, gtt});
    case AMDGPU_INFO_VRAM_GTT:
      return Give(request, drm_amdgpu_info_vram_gtt{vram.total_heap_size, vram.total_heap_size,
                                                    gtt.total_heap_size});
    case AMDGPU_INFO_VRAM_USAGE:
      return Give(request, kGiB / 4);
    case AMDGPU_INFO_GTT_USAGE:
      return Give(request, kGiB / 8);
    case AMDGPU_INFO_READ_MMR_REG:
      return Give(request,
                  request.read_mmr_reg.dword_offset == kAddressConfigRegister ? 0x2a114042 : 0);
    case AMDGPU_INFO_FW_VERSION:
      return Give(request, drm_amdgpu_info_firmware{200, 50});
    case AMDGPU_INFO_HW_IP_INFO:
      if (request.query_hw_ip.type > AMDGPU_HW_IP_DMA) return 0;
      return Give(request, drm_amdgpu_info_hw_ip{9, 0, 0, 32, 32, 1});
    case AMDGPU_INFO_SENSOR: {
      const uint32_t value = card.Read("sensor_" + std::to_string(request.sensor_info.type));
      return value != 0 ? Give(request, value) : EINVAL;
    }
    default:
      return 0;
  }
}

int AnswerContext(const Card& card, drm_amdgpu_ctx& request) {
  // A context's id remembers how many resets there had been. As in the kernel, every older context
  // hears of each, and the file names the last one that lost VRAM.
  const drm_amdgpu_ctx_in in = request.in;
  request = {};
  if (in.op == AMDGPU_CTX_OP_ALLOC_CTX) request.out.alloc.ctx_id = card.Read("resets") + 1;
  if (in.op == AMDGPU_CTX_OP_QUERY_STATE2 && in.ctx_id != card.Read("resets") + 1) {
    request.out.state.flags = AMDGPU_CTX_QUERY2_FLAGS_RESET;
    if (card.Read("lost_vram") >= in.ctx_id)
      request.out.state.flags |= AMDGPU_CTX_QUERY2_FLAGS_VRAMLOST;
  }
  return 0;
}

int AnswerVersion(drm_version& version) {
  version.version_major = 3;
  version.version_minor = 49;
  for (auto [text, length] :
       {std::pair(version.name, &version.name_len), std::pair(version.date, &version.date_len),
        std::pair(version.desc, &version.desc_len)}) {
    if (text != nullptr) std::strncpy(text, "amdgpu", *length);
    *length = std::strlen("amdgpu");
  }
  return 0;
}

// Zero, or the error.
int Answer(const Card& card, unsigned request, void* argument) {
  if (access(card.folder.c_str(), F_OK) != 0) return ENODEV;
  switch (_IOC_NR(request)) {
    case _IOC_NR(DRM_IOCTL_VERSION):
      return AnswerVersion(*static_cast<drm_version*>(argument));
    case _IOC_NR(DRM_IOCTL_AMDGPU_INFO):
      return AnswerInfo(card, *static_cast<drm_amdgpu_info*>(argument));
    case _IOC_NR(DRM_IOCTL_AMDGPU_CTX):
      return AnswerContext(card, *static_cast<drm_amdgpu_ctx*>(argument));
    case _IOC_NR(DRM_IOCTL_GET_CAP):
      static_cast<drm_get_cap*>(argument)->value = 1;
      return 0;
    // Each of these returns a handle or a sequence number first.
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_CREATE):
    case _IOC_NR(DRM_IOCTL_AMDGPU_BO_LIST):
    case _IOC_NR(DRM_IOCTL_AMDGPU_CS):
    case _IOC_NR(DRM_IOCTL_SYNCOBJ_CREATE):
      *static_cast<uint64_t*>(argument) = next_handle++;
      return 0;
    // And each of these says "idle", or an offset, with zero.
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_MMAP):
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_WAIT_IDLE):
    case _IOC_NR(DRM_IOCTL_AMDGPU_WAIT_CS):
      *static_cast<uint64_t*>(argument) = 0;
      return 0;
    // As the kernel does for shared pages.
    case _IOC_NR(DRM_IOCTL_AMDGPU_GEM_USERPTR):
      return EPERM;
    default:
      return 0;
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// The node has no driver behind it, so the descriptor only names it.
int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  if (std::strncmp(path, "/dev/dri/", 9) == 0) {
    if (access(path, R_OK | W_OK) != 0) return -1;
    flags = O_PATH | O_CLOEXEC;
  }
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}
int open64(const char* path, int flags, ...) __attribute__((alias("open")));
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __open64_2(const char* path, int flags) { return open(path, flags, 0); }

int ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const Card card(fd);
  if (card.folder.empty()) return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
  errno = Answer(card, request, argument);
  return errno == 0 ? 0 : -1;
}

void* mmap(void* at, size_t size, int protection, int flags, int fd, off_t offset) {
  if (fd >= 0 && !Card(fd).folder.empty())
    return mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return reinterpret_cast<void*>(syscall(SYS_mmap, at, size, protection, flags, fd, offset));
}
void* mmap64(void* at, size_t size, int protection, int flags, int fd, off_t offset)
    __attribute__((alias("mmap")));
}
#pragma GCC visibility pop

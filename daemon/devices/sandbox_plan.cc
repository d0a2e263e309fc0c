#include "daemon/devices/sandbox_plan.h"

#include <CL/cl_ext.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "daemon/devices/driver_files.h"
#include "daemon/launch/kernel_files.h"
#include "gpu-backend/amd/card.h"
#include "proto/base/files.h"

namespace clutch::daemon {
namespace {

namespace fs = std::filesystem;

class Plan {
 public:
  void Show(const std::string& pattern) { paths_.merge(Glob(pattern)); }
  void Admit(const std::string& pattern) { nodes_.merge(Glob(pattern)); }

  // libdrm finds its way from a node's numbers to the PCI device's folder.
  void AdmitRenderNode(const fs::path& node) {
    struct stat file = {};
    if (stat(node.c_str(), &file) != 0) return;
    const fs::path link =
        absl::StrFormat("/sys/dev/char/%d:%d", major(file.st_rdev), minor(file.st_rdev));
    std::error_code ignored;
    const fs::path device = fs::canonical(link / "device", ignored);
    Admit(node);
    Show(link);
    Show("/sys/class/drm" / node.filename());
    if (device.empty()) return;
    Show(device);
    Show("/sys/bus/{pci,platform}/devices" / device.filename());
  }

  void ShowDriver(const fs::path& library) { paths_.merge(FilesOfDriver(library)); }

  wire::Sandbox Finish() const {
    wire::Sandbox sandbox;
    fs::path covering;
    for (const fs::path& path : paths_) {
      if (!covering.empty() && path.string().starts_with((covering / "").string())) continue;
      sandbox.add_read_only_paths(covering = path);
    }
    for (const fs::path& node : nodes_) sandbox.add_device_nodes(node);
    return sandbox;
  }

 private:
  std::set<fs::path> paths_;
  std::set<fs::path> nodes_;
};

}  // namespace

std::string NodeOf(const InfoMap& device) {
  const auto bus = device.Find<cl_device_pci_bus_info_khr>(CL_DEVICE_PCI_BUS_INFO_KHR);
  if (!bus) return "";
  const std::string address =
      gpu::PciAddress{bus->pci_domain, bus->pci_bus, bus->pci_device, bus->pci_function}.ToString();
  if (const fs::path nvidia = "/proc/driver/nvidia/gpus/" + address + "/information";
      access(nvidia.c_str(), R_OK) == 0)
    return absl::StrCat("/dev/nvidia", KernelFile(nvidia)["Device Minor:"]);
  const std::set<fs::path> found = Glob("/sys/bus/pci/devices/" + address + "/drm/renderD*");
  return found.size() == 1 ? "/dev/dri" / found.begin()->filename() : "";
}

wire::Sandbox PlanSandbox(const Admitted& admitted) {
  Plan plan;
  // Drivers bring compilers and linkers, and their files lie all over /usr.
  plan.Show("/{usr,bin,lib,lib64}");
  plan.Show("/etc/{alternatives,ld.so.cache}");
  plan.Show("/sys/devices/system/{cpu,node}");
  plan.Show("/opt/{rocm*,amdgpu*,intel}");
  plan.Admit("/dev/{null,zero,urandom,random}");
  for (const std::string& library : admitted.libraries) plan.ShowDriver(library);

  for (const gpu::Node& card : admitted.amd_cards) plan.AdmitRenderNode(card.path);
  const std::vector<std::string> partitions = gpu::amd::FindPartitionNodes();
  if (!admitted.amd_cards.empty()) {
    for (const std::string& node : partitions) plan.AdmitRenderNode(node);
  }
  if (admitted.interfaces.contains(gpu::KernelInterface::kAmdCompute) &&
      !admitted.amd_cards.empty()) {
    plan.Admit("/dev/kfd");
    // Not its `proc` folder, which lists other processes.
    plan.Show("/sys/devices/virtual/kfd/kfd/topology");
    plan.Show("/sys/class/kfd/kfd");
  }
  if (admitted.interfaces.contains(gpu::KernelInterface::kNvidia)) {
    plan.Admit("/dev/nvidia{ctl,-uvm,[0-9]*}");
    plan.Show("/sys/module/nvidia*");
  }
  if (admitted.interfaces.contains(gpu::KernelInterface::kRenderNode)) {
    for (const fs::path& node : Glob("/dev/dri/renderD*")) {
      const std::string vendor =
          ReadFile("/sys/class/drm" / node.filename() / "device/vendor").value_or("");
      if (!vendor.starts_with("0x1002") && !vendor.starts_with("0x10de") &&
          !std::ranges::contains(partitions, node.string()))
        plan.AdmitRenderNode(node);
    }
  }
  return plan.Finish();
}

}  // namespace clutch::daemon

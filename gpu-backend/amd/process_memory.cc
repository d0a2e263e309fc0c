#include "gpu-backend/amd/process_memory.h"

#include <fstream>
#include <map>
#include <sstream>

namespace clutch::gpu::amd {
namespace {

namespace fs = std::filesystem;

// Entries vanish while a process runs, and the plain loop would throw then.
template <typename Visit>
void ForEachEntry(const fs::path& folder, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    visit(entry->path());
  }
}

uint64_t ParseBytes(const std::string& text) {
  uint64_t number = 0;
  std::string unit;
  std::istringstream(text) >> number >> unit;
  return number << (unit == "KiB" ? 10 : unit == "MiB" ? 20 : 0);
}

}  // namespace

std::optional<uint64_t> DeviceMemoryOf(pid_t pid, const fs::path& root) {
  // Several descriptors can be one client.
  std::map<std::string, uint64_t> clients;
  ForEachEntry(root / "proc" / std::to_string(pid) / "fdinfo", [&](const fs::path& path) {
    std::map<std::string, std::string> fields;
    std::ifstream file(path);
    for (std::string key, value; file >> key && std::getline(file, value);) fields[key] = value;
    if (!fields["drm-driver:"].ends_with("amdgpu")) return;
    uint64_t bytes = 0;
    for (const std::string heap : {"vram:", "gtt:"}) {
      // Newer kernels say "resident", and some say both.
      bytes += std::max(ParseBytes(fields["drm-resident-" + heap]),
                        ParseBytes(fields["drm-memory-" + heap]));
    }
    clients[fields["drm-pdev:"] + fields["drm-client-id:"]] = bytes;
  });

  std::optional<uint64_t> kfd;
  ForEachEntry(root / "sys/class/kfd/kfd/proc" / std::to_string(pid), [&](const fs::path& path) {
    uint64_t bytes = 0;
    if (path.filename().string().starts_with("vram_") && std::ifstream(path) >> bytes) {
      kfd = kfd.value_or(0) + bytes;
    }
  });
  if (clients.empty()) return kfd;
  uint64_t drm = 0;
  for (const auto& [client, bytes] : clients) drm += bytes;
  // KFD's allocations live in the render node's address space, so the two figures overlap.
  return std::max(drm, kfd.value_or(0));
}

}  // namespace clutch::gpu::amd

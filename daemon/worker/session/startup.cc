#include "daemon/worker/session/startup.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>

#include "daemon/worker/build/builder.h"
#include "daemon/worker/build/recent_builds.h"
#include "daemon/worker/sandbox/sandbox.h"
#include "gpu-backend/opencl/concurrency.h"

namespace clutch::worker {
namespace {

// Shared virtual memory needs addresses that are free in the client too. A client's mappings lie at
// the top, as do the terabytes that AddressSanitizer reserves, so the driver is kept below them.
void ReserveHighAddresses() {
  constexpr uintptr_t kTib = uintptr_t{1} << 40;
  // The remainder keeps the layout random.
  const uintptr_t ceiling = 105 * kTib + reinterpret_cast<uintptr_t>(&errno) % kTib;
  for (size_t bytes = kTib; bytes >= kPageBytes;) {
    void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages != MAP_FAILED && reinterpret_cast<uintptr_t>(pages) >= ceiling) continue;
    if (pages != MAP_FAILED) munmap(pages, bytes);
    bytes /= 2;
  }
}

}  // namespace

absl::Status PrepareProcess(const wire::WorkerSetup& setup) {
  ReserveHighAddresses();
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  // The first process of a PID namespace ignores its own abort().
  std::signal(SIGABRT, [](int) { _exit(128 + SIGABRT); });
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  PrepareForManyDescriptors();
  prctl(PR_SET_TIMERSLACK, 5000);

  const Fd output(memfd_create("clutch-output", 0));
  if (!output || dup2(output.get(), STDOUT_FILENO) < 0) return SystemError("cannot capture output");

  std::string scratch = setup.scratch_folder();
  std::string cache = setup.cache_folder().empty() ? scratch : setup.cache_folder();
  if (setup.has_sandbox()) {
    const absl::Status entered = EnterSandbox(setup.sandbox(), setup.cache_folder());
    if (!entered.ok()) return absl::PermissionDeniedError(entered.message());
    scratch = kSandboxScratch;
    cache = kSandboxCache;
  }
  if (chdir(scratch.c_str()) != 0) return SystemError(scratch);
  setenv("TMPDIR", scratch.c_str(), 1);
  for (const char* name : {"HOME", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"}) {
    setenv(name, cache.c_str(), 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<wire::Catalog> DescribeDriver(const std::string& library, bool probes_turns) {
  ASSIGN_OR_RETURN(const std::vector<gpu::Platform> platforms, gpu::OpenDriver(library));
  wire::Catalog catalog;
  // One device of each name is measured.
  std::map<std::string, bool> takes_turns;
  for (const gpu::Platform& platform : platforms) {
    wire::Platform& described = *catalog.add_platforms();
    const InfoMap platform_info = gpu::DescribePlatform(platform.id);
    described.mutable_info()->insert(platform_info.begin(), platform_info.end());
    for (cl_device_id handle : platform.devices) {
      wire::Device& device = *described.add_devices();
      const InfoMap info = gpu::DescribeDevice(handle);
      device.mutable_info()->insert(info.begin(), info.end());
      const gpu::HostPointers host_pointers = gpu::TryHostPointers(handle);
      device.set_uses_host_pointers(host_pointers == gpu::HostPointers::kInPlace);
      device.set_copies_host_pointers(host_pointers == gpu::HostPointers::kCopied);
      device.set_shares_host_memory(device.uses_host_pointers() &&
                                    gpu::QueryValue<cl_bool>(gpu::Api(handle).clGetDeviceInfo,
                                                             handle,
                                                             CL_DEVICE_HOST_UNIFIED_MEMORY));
      device.set_shares_images(device.shares_host_memory() && gpu::IsCpu(handle) &&
                               gpu::TryImagesInPlace(handle));
      if (!probes_turns || gpu::IsCpu(handle)) continue;
      const auto [measured, is_new] = takes_turns.try_emplace(info.Text(CL_DEVICE_NAME));
      if (is_new) measured->second = gpu::TakesTurns(handle);
      device.set_takes_turns(measured->second);
    }
  }
  return catalog;
}

absl::StatusOr<std::vector<Device>> LoadDevices(const wire::WorkerSetup& setup) {
  std::vector<Device> devices;
  for (uint64_t id = 0; const wire::WorkerSetup::Device& wanted : setup.devices()) {
    ++id;
    if (wanted.hidden()) continue;
    ASSIGN_OR_RETURN(const std::vector<gpu::Platform> platforms, gpu::OpenDriver(wanted.library()));
    std::vector<cl_device_id> offered;
    for (const gpu::Platform& platform : platforms) {
      offered.insert(offered.end(), platform.devices.begin(), platform.devices.end());
    }
    const size_t position =
        wanted.position() -
        (offered.size() < wanted.driver_count() ? wanted.unreachable_before() : 0);
    if (position >= offered.size())
      return absl::NotFoundError(wanted.library() + " no longer offers all its devices");
    devices.push_back({id, offered[position], BitOf(id)});
    devices.back().discrete = wanted.discrete();
  }
  return devices;
}

std::vector<Device> AsAssigned(std::vector<Device> loaded, const wire::Assignment& assignment) {
  std::vector<Device> devices;
  for (uint64_t id = 1; id <= kMaxDevices; ++id) {
    const auto& assigned = assignment.devices();
    const uint64_t serving = !assignment.restores()  ? id
                             : assigned.contains(id) ? assigned.at(id)
                                                     : 0;
    const auto found = std::ranges::find(loaded, serving, &Device::id);
    // One that serves twice has its spares only once.
    devices.emplace_back(found != loaded.end() ? std::move(*found) : Device()).id = id;
  }
  return devices;
}

void WarmUp(Device& device, int control) {
  absl::StatusOr<gpu::Context> handle = gpu::CreateContext({&device.handle, 1});
  if (!handle.ok()) return;
  const auto context =
      std::make_shared<Context>(Context{.handle = *std::move(handle),
                                        .version = gpu::OpenClVersion(device.handle),
                                        .quirks = gpu::QuirksOf(device.handle)});
  const auto job_arrived = [&] { return AwaitReadable(control, {}); };
  std::vector<std::string> recipes;
  if (!job_arrived()) recipes = TakeRecentBuilds();
  // A compiler's first run is its slowest.
  if (recipes.empty()) recipes.push_back(*RecipeOf({}, "kernel void k(global int* a) { *a = 0; }"));
  for (const std::string& recipe : recipes) {
    if (job_arrived()) break;
    if (gpu::Program program = Builder::BuildAhead(context, recipe)) {
      device.spare_programs[recipe] = std::move(program);
    }
  }
  device.spare_context = std::move(context->handle);
}

}  // namespace clutch::worker

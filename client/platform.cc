#include "client/platform.h"

#include <algorithm>

#include "client/capabilities.h"
#include "client/exposure.h"
#include "client/job.h"
#include "proto/text.h"

namespace clutch::client {
namespace {

void BeforeFork() {
  BigLock().lock();
  Connection::NoteFork(false);
  Exposure::BeforeFork();
}

void AfterForkInParent() {
  Exposure::AfterForkInParent();
  BigLock().unlock();
}

void AfterForkInChild() {
  Exposure::AfterForkInChild();
  NoteForkInChild();
  Connection::NoteFork(true);
  Job::AbandonAllInChild();
  BigLock().unlock();
}

// Runs after the application's own global destructors. exit() in a signal handler can find the
// lock taken; the daemon then learns from the closed connection.
[[gnu::destructor]] void AtExit() {
  const std::unique_lock lock(BigLock(), std::try_to_lock);
  if (lock) Job::LeaveAllAtExit();
}

bool HasGpu(const std::shared_ptr<Platform>& platform) {
  return !platform->DevicesOfType(CL_DEVICE_TYPE_GPU).empty();
}

std::vector<std::shared_ptr<Platform>> Discover() {
  std::vector<std::shared_ptr<Platform>> platforms;
  for (auto& contacted : Connection::ContactAll()) {
    Daemon& daemon = *new Daemon{std::move(contacted)};
    const Connection& connection = *daemon.connection;
    for (const wire::Platform& offered : connection.catalog().platforms()) {
      auto platform = std::make_shared<Platform>(
          daemon, ServedPlatformInfo(InfoMap(offered.info()),
                                     connection.local() ? "" : connection.address()));
      for (const wire::Device& device : offered.devices()) {
        const bool shares = connection.shares_memory() && device.shares_host_memory();
        platform->devices.push_back(std::make_shared<Device>(
            *platform, device.id(), ServedDeviceInfo(InfoMap(device.info()), shares), shares,
            connection.shares_memory() && device.uses_host_pointers()));
      }
      platforms.push_back(std::move(platform));
    }
  }
  std::stable_partition(platforms.begin(), platforms.end(), HasGpu);
  if (!platforms.empty()) pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  return platforms;
}

int VersionOf(const InfoMap& info) {
  const std::string text = info.Text(CL_DEVICE_VERSION);
  return text.size() < 10 ? 100 : (text[7] - '0') * 100 + (text[9] - '0') * 10;
}

}  // namespace

Job& Daemon::OpenJob() {
  if (job == nullptr || job->inherited()) {
    absl::StatusOr<OpenedJob> opened = connection->OpenJob();
    if (!opened.ok()) {
      PrintLine("clutch", absl::StrCat("cannot start a job on ", connection->address(), ": ",
                                       opened.status().message()));
      Refuse(absl::IsResourceExhausted(opened.status()) ? CL_OUT_OF_RESOURCES
                                                        : CL_DEVICE_NOT_AVAILABLE);
    }
    job = &Job::Start(*connection, *std::move(opened));
  }
  job->RequireAlive();
  return *job;
}

const std::vector<std::shared_ptr<Platform>>& Platform::All() {
  static const auto& platforms = *new std::vector(Discover());
  return platforms;
}

Platform& Platform::FromOrDefault(cl_platform_id handle) {
  return handle == nullptr && !All().empty() ? *All().front() : From(handle);
}

std::vector<Device*> Platform::DevicesOfType(cl_device_type type) const {
  std::vector<Device*> found;
  for (const auto& device : devices) {
    const auto own = device->info.Get<cl_device_type>(CL_DEVICE_TYPE) & ~CL_DEVICE_TYPE_DEFAULT;
    if ((own & type) != 0 || ((type & CL_DEVICE_TYPE_DEFAULT) != 0 && device == devices.front())) {
      found.push_back(device.get());
    }
  }
  return found;
}

Device::Device(Platform& platform, uint64_t id, InfoMap served, bool shares_memory,
               bool uses_host_pointers, std::shared_ptr<Device> parent)
    : platform(platform),
      id(id),
      info(std::move(served)),
      shares_memory(shares_memory),
      uses_host_pointers(uses_host_pointers),
      parent(std::move(parent)),
      job(this->parent ? platform.daemon.job : nullptr),
      max_work_group_size(info.Get<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE)),
      max_work_item_sizes(info.Get<std::array<size_t, 3>>(CL_DEVICE_MAX_WORK_ITEM_SIZES)),
      local_memory_bytes(info.Get<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
      address_bits(info.Get<cl_uint>(CL_DEVICE_ADDRESS_BITS)),
      version(VersionOf(info)) {}

Device::~Device() {
  if (job != nullptr) job->SendRelease(id);
}

}  // namespace clutch::client

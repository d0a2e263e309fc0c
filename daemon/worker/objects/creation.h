// The handlers that create a job's objects, or ask the driver about them.
#pragma once

#include "daemon/worker/objects/accounts.h"
#include "daemon/worker/objects/daemon_link.h"
#include "daemon/worker/objects/residence.h"
#include "daemon/worker/objects/spare_memory.h"
#include "gpu-backend/opencl/driver.h"
#include "proto/transport/channel.h"

namespace clutch::worker {

// What these handlers work with.
struct Scope {
  Objects& objects;
  Accounts& accounts;
  DaemonLink& daemon;
  SpareMemory& spares;
  // For the descriptors that come with requests, and its staging area.
  Channel& channel;
  wire::Answer& answer;
  // Whether the client waits for the answer.
  bool answered;
  // Set by a creation that may be tried again once the device has room, and kept for that attempt.
  std::optional<Claim> claim;
  bool repeated = false;
  // Those that came with the request.
  std::vector<Fd> files;
  // Why no room was made.
  absl::Status refusal;
};

template <typename T>
using Created = absl::StatusOr<std::shared_ptr<T>>;

// In contexts.cc.
Created<Context> Create(const wire::CreateContext& request, Scope& scope);
Created<Sampler> Create(const wire::CreateSampler& request, Scope& scope);
absl::Status Handle(const wire::TryFlags& request, Scope& scope);
absl::Status QueryFreeMemory(uint64_t device_id, Scope& scope);
absl::Status Handle(const wire::PartitionDevice& request, Scope& scope);
// The driver's handles of some of the context's devices.
absl::StatusOr<std::vector<cl_device_id>> DevicesOf(
    const Context& context, const google::protobuf::RepeatedField<uint64_t>& ids);

// In memory.cc.
Created<Region> Create(const wire::CreateRegion& request, Scope& scope);
Created<Memory> Create(const wire::CreateBuffer& request, Scope& scope);
Created<Memory> Create(const wire::CreateSvm& request, Scope& scope);
Created<Memory> Create(const wire::CreateImage& request, Scope& scope);
Created<Memory> Create(const wire::CreatePipe& request, Scope& scope);
absl::Status Handle(const wire::ListImageFormats& request, Scope& scope);

}  // namespace clutch::worker

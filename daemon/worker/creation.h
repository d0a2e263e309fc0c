// The handlers that create a job's objects, or ask the driver about them.
#pragma once

#include "daemon/worker/daemon_link.h"
#include "daemon/worker/lanes.h"
#include "gpu-backend/driver.h"

namespace clutch::worker {

// What these handlers work with.
struct Scope {
  Objects& objects;
  Accounts& accounts;
  DaemonLink& daemon;
  RingReader& descriptors;
  wire::Answer& answer;
  // Whether the client waits for the answer.
  bool answered;
};

template <typename T>
using Created = absl::StatusOr<std::shared_ptr<T>>;

// In contexts.cc.
Created<Context> Create(const wire::CreateContext& request, Scope& scope);
Created<Lane> Create(const wire::CreateLane& request, Scope& scope);
Created<Sampler> Create(const wire::CreateSampler& request, Scope& scope);
absl::Status Handle(const wire::PartitionDevice& request, Scope& scope);
// The driver's handles of some of the context's devices.
absl::StatusOr<std::vector<cl_device_id>> DevicesOf(
    const Context& context, const google::protobuf::RepeatedField<uint64_t>& ids,
    const Objects& objects);

// In memory.cc.
Created<Region> Create(const wire::CreateRegion& request, Scope& scope);
Created<Memory> Create(const wire::CreateBuffer& request, Scope& scope);
Created<Memory> Create(const wire::CreateSvm& request, Scope& scope);
Created<Memory> Create(const wire::CreateImage& request, Scope& scope);
Created<Memory> Create(const wire::CreatePipe& request, Scope& scope);
absl::Status Handle(const wire::ListImageFormats& request, Scope& scope);

// In programs.cc.
Created<Program> Create(const wire::CreateProgram& request, Scope& scope);
Created<Kernel> Create(const wire::CreateKernel& request, Scope& scope);
absl::Status Handle(const wire::Specialize& request, Scope& scope);
absl::Status Handle(const wire::QuerySubGroups& request, Scope& scope);
absl::StatusOr<gpu::Program> ProgramFromSource(const Context& context, const std::string& source);
// Answers with each of the program's devices and its binary.
absl::Status GetBinaries(const Program& program, wire::Answer& answer);

}  // namespace clutch::worker

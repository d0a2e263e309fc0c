// The driver objects of one job, by the ids that its client picked.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "gpu-backend/opencl/host_memory.h"
#include "gpu-backend/opencl/quirks.h"
#include "proto/commands.pb.h"
#include "proto/transport/shared_memory.h"

namespace clutch::worker {

// Programs that were built ahead, by their recipes (see recent_builds.h).
using SparePrograms = absl::flat_hash_map<std::string, gpu::Program>;

struct Device {
  uint64_t id = 0;
  cl_device_id handle = nullptr;
  // The bit of the catalog's device that this is, or is a part of.
  uint64_t bit = 0;
  gpu::SubDevice owned;
  // Made while the worker was waiting for a job, for the first context on this device alone.
  gpu::Context spare_context;
  SparePrograms spare_programs;
  // It keeps buffers in memory of its own.
  bool discrete = false;
};

struct Context {
  absl::StatusOr<const Device*> FindDevice(uint64_t id) const;
  // Nothing where the driver will not pin these pages. It then copies them.
  std::optional<gpu::Pin> Pin(std::span<char> pages);
  // An in-order queue of the worker's own, for clearing and swapping.
  absl::StatusOr<const gpu::Queue*> UpkeepQueue(cl_device_id device);

  gpu::Context handle;
  std::vector<std::shared_ptr<Device>> devices;
  int version = 0;
  // Memory of a CPU device comes from this process, where no other job has ever been.
  bool cpu_only = false;
  // Of its first device.
  uint64_t memory_bytes = 0;
  gpu::Quirks quirks;
  // Those of released lanes, by their device and whether they profile.
  absl::flat_hash_map<std::pair<cl_device_id, bool>, std::vector<std::shared_ptr<gpu::Queue>>>
      spare_queues;
  absl::flat_hash_map<cl_device_id, gpu::Queue> upkeep_queues;
  std::shared_ptr<gpu::Queue> pinning_queue;
  // Why a command finds its memory on the host.
  absl::Status swap_refusal =
      gpu::ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE, "its memory is on the host");
  // Set if this was a device's spare context. Only the builder's thread uses it.
  std::optional<SparePrograms> spare_programs;
};

struct Region {
  ~Region();

  Mapping pages;
  // Its pages outlast this process.
  bool shared = false;
  // Set for a part of the staging area.
  std::optional<uint64_t> staging_offset;
  std::optional<gpu::Pin> pin;
};

class Residence;
struct Clearing;
struct FirstContents;

// A share of the job's memory total.
using Charge = std::shared_ptr<void>;

// A record of how it was created, and a handle that can be dropped and made again from that.
struct Memory {
  // `contents`, if given, are copied. An object with a parent needs the parent's handle.
  absl::StatusOr<gpu::Memory> MakeHandle(void* contents = nullptr) const;

  const Memory& root() const { return parent ? parent->root() : *this; }

  Charge charge;
  // Set if it counts against a device's memory.
  std::shared_ptr<Residence> residence;
  // Its bytes, while they are on the host. It and the objects made from it then have no handle.
  std::shared_ptr<char> swapped;
  // What the object's bytes live in, unless that is the driver's memory. They outlive the handle.
  std::shared_ptr<void> storage;
  std::shared_ptr<Memory> parent;
  // Empty for a brief sub-buffer, which gets one for each use: the client keeps each for longer
  // than its application does.
  gpu::Memory handle;
  std::variant<wire::CreateBuffer, wire::CreateImage, wire::CreatePipe> record;
  // Where the driver is to work on them in place.
  char* host = nullptr;
  std::shared_ptr<Context> context;
  const char* kind = "buffer";
  uint64_t bytes = 0;
  // A handle that is reused can be larger, by this much.
  uint64_t excess_bytes = 0;
  // Nonzero for images.
  size_t pixel_bytes = 0;
  std::span<char> svm;
  bool zero_copy = false;
  bool in_shared_region = false;
  // Objects were made from it, so it is not brief.
  bool is_parent = false;
  // Until it is known to have succeeded. Shared with the objects that are made from this one.
  std::shared_ptr<Clearing> clearing;
  // Until they have all come, where they are gathered on the host.
  std::shared_ptr<FirstContents> first_contents;
};

// The memory object itself, or a stand-in with a handle if it has none.
absl::StatusOr<std::shared_ptr<Memory>> WithHandle(std::shared_ptr<Memory> memory);

struct Sampler {
  gpu::Sampler handle;
};

struct Program {
  gpu::Program handle;
  std::shared_ptr<Context> context;
  bool building = false;
  bool is_from_source = false;
  // Whether its language has variables at program scope.
  enum class Variables { kNever, kIfDeviceHasThem, kAlways } language = Variables::kIfDeviceHasThem;
  bool may_have_variables = false;
  // Kept only where it can be part of a recipe.
  std::string source;
  absl::flat_hash_map<std::string, std::vector<wire::Parameter::Kind>> parameters;
};

// How much time commands of one name have taken.
struct CommandStats {
  static constexpr uint64_t kUnknownNs = 1'000'000;

  std::string name;
  bool is_kernel = false;
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t typical_ns = kUnknownNs;
};

struct Kernel {
  gpu::Kernel handle;
  std::shared_ptr<Context> context;
  std::vector<wire::Parameter::Kind> parameters;
  // The latest for each parameter, for another worker.
  std::vector<wire::Argument> arguments;
  bool may_have_variables = false;
  // A driver need not keep its arguments alive, so a launch first checks that they are.
  absl::flat_hash_map<uint32_t, std::weak_ptr<Memory>> memories;
  absl::flat_hash_map<uint32_t, std::weak_ptr<Sampler>> samplers;
  // The client sends each value once, so a refused one spoils launches until it is replaced.
  absl::flat_hash_map<uint32_t, absl::Status> refused;
  CommandStats* stats = nullptr;
};

absl::Status SetInDriver(const Kernel& kernel, uint32_t index, size_t size, const void* value);

class Objects {
 public:
  static constexpr size_t kMaxObjects = size_t{4} << 20;

  // Takes an id for a new object. An error ends the job.
  absl::Status Claim(uint64_t id);

  template <typename T>
  void Put(uint64_t id, std::shared_ptr<T> object) {
    entries_[id] = {.type = &kType<T>, .object = std::move(object)};
  }
  // Remembers why a creation failed, for whatever uses the id later.
  void PutFailure(uint64_t id, absl::Status failure) {
    entries_[id] = {.failure = std::move(failure)};
  }

  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Get(uint64_t id) const {
    const auto found = entries_.find(id);
    if (found != entries_.end() && found->second.type == &kType<T>) {
      return std::static_pointer_cast<T>(found->second.object);
    }
    if (found != entries_.end() && !found->second.failure.ok()) return found->second.failure;
    return Unknown(id);
  }

  absl::StatusOr<std::shared_ptr<Memory>> GetMemory(uint64_t id, const Context& context) const;

  // Null if the id is of another type.
  template <typename T>
  T* Find(uint64_t id) const {
    const auto found = entries_.find(id);
    return found != entries_.end() && found->second.type == &kType<T>
               ? static_cast<T*>(found->second.object.get())
               : nullptr;
  }
  bool Has(uint64_t id) const { return entries_.contains(id); }
  // Whether nothing but the id keeps the object.
  bool IsOnlyOwner(uint64_t id) const { return entries_.at(id).object.use_count() == 1; }
  absl::Status Release(uint64_t id);

  template <typename T, typename Visit>
  void ForEach(Visit visit) const {
    for (const auto& [id, entry] : entries_) {
      if (entry.type == &kType<T>) visit(id, *static_cast<T*>(entry.object.get()));
    }
  }
  // With the failure of each that has one.
  template <typename Visit>
  void ForEachId(Visit visit) const {
    for (const auto& [id, entry] : entries_) visit(id, entry.failure);
  }

 private:
  struct Entry {
    const void* type = nullptr;
    std::shared_ptr<void> object;
    absl::Status failure;
  };

  template <typename T>
  static constexpr char kType = 0;

  static absl::Status Unknown(uint64_t id);

  absl::flat_hash_map<uint64_t, Entry> entries_;
  uint64_t last_id_ = 0;
};

// Also those that only a child keeps. Each comes after its parent.
std::vector<Memory*> AllMemory(const Objects& objects);

}  // namespace clutch::worker

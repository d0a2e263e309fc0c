// The simulated GPU's handles. Most stand before one of PoCL's, which compiles and computes.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "gpu-backend/opencl/host_memory.h"
#include "tests/sim_gpu/faults.h"
#include "tests/sim_gpu/settings.h"

namespace clutch::sim {

const cl_icd_dispatch& Table();

// Thrown inside a call, which then returns the code.
struct Refused {
  cl_int code;
};

inline void Try(cl_int code) {
  if (code != CL_SUCCESS) throw Refused{code};
}

// Calls a function of PoCL whose last parameter receives the error.
template <typename Function, typename... Arguments>
auto Make(Function create, Arguments... arguments) {
  cl_int code = CL_SUCCESS;
  const auto made = create(arguments..., &code);
  Try(code);
  return made;
}

// No virtual functions, since the dispatch table must come first.
template <typename Self, typename Raw>
struct Object {
  static Self& From(Raw raw) { return *reinterpret_cast<Self*>(raw); }
  static Raw Publish(const std::shared_ptr<Self>& object) {
    object->self = object;
    return object->handle();
  }
  static void Retain(Raw raw) { ++From(raw).references; }
  static void Release(Raw raw) {
    if (--From(raw).references == 0) std::exchange(From(raw).self, nullptr);
  }
  Raw handle() { return reinterpret_cast<Raw>(static_cast<Self*>(this)); }

  const cl_icd_dispatch* dispatch = &Table();
  std::atomic<cl_uint> references = 1;
  // Stands for the application's references.
  std::shared_ptr<Self> self;
};

// Adds to a counter while it lives.
class Counted {
 public:
  explicit Counted(std::atomic<int64_t>& counter, int64_t amount = 1)
      : counter_(counter), amount_(amount) {
    counter_ += amount_;
  }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { counter_ -= amount_; }

 private:
  std::atomic<int64_t>& counter_;
  const int64_t amount_;
};

struct Device : Object<Device, cl_device_id> {
  std::atomic<int64_t> used_bytes = 0;
};

struct Platform : Object<Platform, cl_platform_id> {
  Platform();
  std::string DescribeCounts() const;

  cl_platform_id pocl = nullptr;
  cl_device_id cpu = nullptr;
  std::vector<Device> devices{TheSettings().devices};
  std::atomic<int64_t> queues = 0;
  std::atomic<int64_t> pins = 0;
  std::atomic<int64_t> allocations = 0;
};

Platform& ThePlatform();
inline const cl_icd_dispatch& Pocl() { return gpu::Api(ThePlatform().cpu); }

struct Context : Object<Context, cl_context> {
  gpu::Context inner;
  std::vector<cl_device_id> devices;
  std::atomic<cl_int> sticky_failure = CL_SUCCESS;
};

// The bytes of a buffer and its sub-buffers, or of an image.
struct Allocation {
  explicit Allocation(size_t size) : size(size) {}

  // Takes the device's memory, at the first use there.
  void Reside(Device& device);

  const size_t size;
  char* bytes = nullptr;
  // Null where the bytes are the application's.
  std::shared_ptr<char> owned;
  // Whether it has yet to be filled with what "an earlier owner" left.
  bool fresh = false;
  // Shared virtual memory that kernels may only read, or only write.
  bool one_way = false;
  std::optional<Counted> counted;
  std::optional<Counted> pinned;

  std::mutex mutex;
  std::map<Device*, Counted> residence;
  std::multiset<std::pair<size_t, size_t>> sub_buffers;
};

struct Memory : Object<Memory, cl_mem> {
  ~Memory();

  char* bytes() const { return allocation->bytes + offset; }
  // Null for a handle that is none, so that a kernel argument can be told from a number.
  static Memory* Find(const void* handle);

  std::shared_ptr<Context> context;
  std::shared_ptr<Allocation> allocation;
  size_t offset = 0;
  size_t size = 0;
  bool is_sub_buffer = false;
  char* host = nullptr;
  gpu::Memory inner;
  std::multimap<char*, size_t> written_maps;
};

struct Sampler : Object<Sampler, cl_sampler> {
  ~Sampler();
  // As Memory::Find().
  static Sampler* Find(const void* handle);

  gpu::Sampler inner;
};

struct Program : Object<Program, cl_program> {
  // Crashes where Intel's driver does, or NVIDIA's.
  void CheckListing() const;

  std::shared_ptr<Context> context;
  gpu::Program inner;
  // Set for a program that only carries rules. Its build fails, with the counts as its log.
  std::optional<std::string> rules;
  std::string counts;
  bool has_argument_info = true;
  bool is_unbuilt_binary = false;
  // It was compiled with argument info for a kernel that has no parameters.
  bool has_bad_code = false;
};

// What a clGet*Info call fills in.
struct Result {
  size_t capacity;
  void* value;
  size_t* size;

  template <typename T>
  void Array(std::span<T> items) const {
    if (value != nullptr && capacity < items.size_bytes()) Try(CL_INVALID_VALUE);
    if (value != nullptr) std::memcpy(value, items.data(), items.size_bytes());
    if (size != nullptr) *size = items.size_bytes();
  }
  template <typename T>
  void Value(std::type_identity_t<T> item) const {
    Array(std::span(&item, 1));
  }
  void Text(const std::string& text) const { Array(std::span(text.c_str(), text.size() + 1)); }
};

}  // namespace clutch::sim

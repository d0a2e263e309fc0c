// What every OpenCL handle has in common.
#pragma once

#include <CL/cl_icd.h>

#include <memory>

#include "absl/container/flat_hash_set.h"
#include "client/process/callbacks.h"
#include "client/process/refusal.h"
#include "proto/base/info_map.h"

namespace clutch::client {

// A loader for a later version of OpenCL calls past the end of the table that these headers know.
struct PaddedDispatchTable : cl_icd_dispatch {
  cl_int (*later_calls[64])();
};

// Filled in when the ICD is loaded.
inline constinit PaddedDispatchTable dispatch_table = {};

// The loader expects the dispatch table first.
struct HandleBase {
  const cl_icd_dispatch* dispatch = &dispatch_table;
  volatile uint32_t tag = 0;
};

}  // namespace clutch::client

// NOLINTBEGIN(bugprone-reserved-identifier): OpenCL's headers chose these names.
struct _cl_platform_id : clutch::client::HandleBase {};
struct _cl_device_id : clutch::client::HandleBase {};
struct _cl_context : clutch::client::HandleBase {};
struct _cl_command_queue : clutch::client::HandleBase {};
struct _cl_mem : clutch::client::HandleBase {};
struct _cl_sampler : clutch::client::HandleBase {};
struct _cl_program : clutch::client::HandleBase {};
struct _cl_kernel : clutch::client::HandleBase {};
struct _cl_event : clutch::client::HandleBase {};
// NOLINTEND(bugprone-reserved-identifier)

namespace clutch::client {

// The application's references together hold one shared_ptr. Other objects hold their own.
template <typename Self, typename Raw, cl_int kInvalid>
class Object : public Raw, public std::enable_shared_from_this<Self> {
 public:
  using Handle = Raw*;

  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  static bool IsValid(Handle handle) {
    return handle != nullptr && handle->dispatch == &dispatch_table && handle->tag == kTag;
  }
  static Self& From(Handle handle, cl_int otherwise = kInvalid) {
    Require(IsValid(handle), otherwise);
    return static_cast<Self&>(*handle);
  }

  Handle handle() { return this; }
  std::shared_ptr<Self> Share() { return this->shared_from_this(); }
  cl_uint references() const { return references_; }

  // Adds a reference of the application's.
  Handle Retain() {
    if (references_++ == 0) self_ = Share();
    return this;
  }
  void Release() MAY_UNLOCK {
    Require(references_ != 0, kInvalid);
    if (--references_ != 0) return;
    const InlineCallbacks callbacks;
    const std::shared_ptr<Self> last_use = std::move(self_);
  }

 protected:
  Object() { this->tag = kTag; }
  ~Object() { this->tag = 0; }

 private:
  static constexpr uint32_t kTag = 0xC107C400 - kInvalid;

  cl_uint references_ = 0;
  std::shared_ptr<Self> self_;
};

// One whose handle can be told from any other bytes, as a kernel's argument must be.
template <typename Self, typename Raw, cl_int kInvalid>
class FindableObject : public Object<Self, Raw, kInvalid> {
 public:
  // Null if it is none.
  static Self* Find(Raw* handle) {
    return Living().contains(handle) ? static_cast<Self*>(handle) : nullptr;
  }

 protected:
  FindableObject() { Living().insert(this); }
  ~FindableObject() { Living().erase(this); }

 private:
  static absl::flat_hash_set<Raw*>& Living() {
    static auto& handles = *new absl::flat_hash_set<Raw*>;
    return handles;
  }
};

}  // namespace clutch::client

// What every OpenCL handle has in common, and how a call is refused.
#pragma once

#include <CL/cl_icd.h>

#include <cstring>
#include <map>
#include <memory>
#include <string>

#include "client/process.h"

namespace clutch::client {

// Thrown by a check and caught at the entry point, which returns the code.
struct Refusal {
  cl_int code;
};

[[noreturn]] void Refuse(cl_int code);

inline void Require(bool condition, cl_int code) {
  if (!condition) [[unlikely]]
    Refuse(code);
}

const cl_icd_dispatch& DispatchTable();

// The loader expects the dispatch table first.
struct HandleBase {
  const cl_icd_dispatch* dispatch = &DispatchTable();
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
    return handle != nullptr && handle->dispatch == &DispatchTable() && handle->tag == kTag;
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
  void Release() {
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

// Results of clGet*Info, by parameter name.
class InfoMap : public std::map<cl_uint, std::string> {
 public:
  InfoMap() = default;
  template <typename Map>
  explicit InfoMap(const Map& values) : map(values.begin(), values.end()) {}

  // Zero if there is none.
  template <typename Value>
  Value Get(cl_uint name) const {
    Value value = {};
    if (const auto found = find(name); found != end()) {
      std::memcpy(&value, found->second.data(), std::min(sizeof value, found->second.size()));
    }
    return value;
  }
  std::string Text(cl_uint name) const { return contains(name) ? at(name).c_str() : ""; }

  template <typename Value>
  void Set(cl_uint name, Value value) {
    (*this)[name].assign(reinterpret_cast<const char*>(&value), sizeof value);
  }
  // Each changes only what the driver answers at all.
  template <typename Value>
  void Replace(cl_uint name, Value value) {
    if (contains(name)) Set(name, value);
  }
  void ReplaceText(cl_uint name, const std::string& text) {
    if (contains(name)) at(name) = text + '\0';
  }
};

}  // namespace clutch::client

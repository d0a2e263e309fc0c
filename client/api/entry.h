// Turns plain functions into OpenCL entry points.
//
// An entry point's function runs under the big lock, checks with Require(), and returns its result
// or nothing. The wrapper takes care of error codes, and lets no exception reach the caller.
#pragma once

#include <span>
#include <string_view>

#include "client/platform/context.h"

namespace clutch::client {

template <typename Body>
cl_int Guarded(Body body) noexcept {
  const Locked locked;
  try {
    body();
    return CL_SUCCESS;
  } catch (const Refusal& refusal) {
    AwaitAnnouncements();
    return refusal.code;
  } catch (...) {
    return CL_OUT_OF_HOST_MEMORY;
  }
}

template <auto kFunction>
struct Wrapper;

template <typename... Parameters, void (*kFunction)(Parameters...)>
struct Wrapper<kFunction> {
  static cl_int CL_API_CALL Call(Parameters... arguments) noexcept {
    return Guarded([&]() MAY_UNLOCK { kFunction(arguments...); });
  }
};

template <typename Result, typename... Parameters, Result* (*kFunction)(Parameters...)>
struct Wrapper<kFunction> {
  static Result* CL_API_CALL Call(Parameters... arguments, cl_int* error) noexcept {
    Result* result = nullptr;
    const cl_int code = Guarded([&]() MAY_UNLOCK { result = kFunction(arguments...); });
    if (error != nullptr) *error = code;
    return result;
  }
};

template <auto kFunction>
inline constexpr auto kEntry = &Wrapper<kFunction>::Call;

template <typename T>
void RetainObject(typename T::Handle handle) {
  T::From(handle).Retain();
}

template <typename T>
void ReleaseObject(typename T::Handle handle) MAY_UNLOCK {
  T::From(handle).Release();
}

// The last three parameters of a clGet*Info call.
struct InfoResult {
  size_t capacity;
  void* value;
  size_t* size;

  void Bytes(const void* bytes, size_t count) const {
    Require(value == nullptr || capacity >= count, CL_INVALID_VALUE);
    if (value != nullptr && count != 0) std::memcpy(value, bytes, count);
    if (size != nullptr) *size = count;
  }
  template <typename T>
  void Value(std::type_identity_t<T> result) const {
    Bytes(&result, sizeof(T[1]));
  }
  template <typename T>
  void Array(const std::vector<T>& items) const {
    Bytes(items.data(), std::span(items).size_bytes());
  }
  void Text(const std::string& text) const { Bytes(text.c_str(), text.size() + 1); }
  void From(const InfoMap& info, cl_uint name) const {
    const auto found = info.find(name);
    Require(found != info.end(), CL_INVALID_VALUE);
    Bytes(found->second.data(), found->second.size());
  }
};

template <typename Objects>
auto HandlesOf(const Objects& objects) {
  std::vector<decltype(objects.front()->handle())> handles;
  handles.reserve(objects.size());
  for (const auto& object : objects) handles.push_back(object->handle());
  return handles;
}

// Calls `take(name, value)` for each pair of a list that ends with zero, and returns a copy of the
// list. A name that comes twice is refused with `repeated`.
template <typename Property, typename Take>
std::vector<Property> ReadProperties(const Property* list, cl_int repeated, Take take) {
  if (list == nullptr) return {};
  const Property* end = list;
  for (; *end != 0; end += 2) {
    for (const Property* earlier = list; earlier != end; earlier += 2)
      Require(*earlier != *end, repeated);
    take(end[0], end[1]);
  }
  return {list, end + 1};
}

// Each file fills in its own entry points.
void AddPlatformEntries(cl_icd_dispatch& table);
void AddContextEntries(cl_icd_dispatch& table);
void AddQueueEntries(cl_icd_dispatch& table);
void AddEventEntries(cl_icd_dispatch& table);
void AddBufferEntries(cl_icd_dispatch& table);
void AddBufferCommandEntries(cl_icd_dispatch& table);
void AddImageEntries(cl_icd_dispatch& table);
void AddImageCommandEntries(cl_icd_dispatch& table);
void AddSamplerEntries(cl_icd_dispatch& table);
void AddSvmEntries(cl_icd_dispatch& table);
void AddProgramEntries(cl_icd_dispatch& table);
void AddKernelEntries(cl_icd_dispatch& table);
// clCreateProgramWithAssemblyAMD, which has no slot there.
void* AssemblyEntry();

}  // namespace clutch::client

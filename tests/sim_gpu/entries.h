// Turns plain functions into entry points that obey the rules of faults.h.
#pragma once

#include "tests/sim_gpu/objects.h"

namespace clutch::sim {

// The entry point that this thread is in.
inline thread_local std::string_view current_call;

template <typename Body>
cl_int Enter(std::string_view call, Body body) try {
  current_call = call;
  // A command meets the rules once its size is known.
  if (!call.starts_with("clEnqueue")) Try(Inject(call).refusal);
  body();
  return CL_SUCCESS;
} catch (const Refused& refused) {
  return refused.code;
}

template <auto kFunction, auto kName>
struct Entry;

template <typename... Parameters, void (*kFunction)(Parameters...), auto kName>
struct Entry<kFunction, kName> {
  static cl_int Call(Parameters... arguments) {
    return Enter(kName.text, [&] { kFunction(arguments...); });
  }
};

template <typename Made, typename... Parameters, Made* (*kFunction)(Parameters...), auto kName>
struct Entry<kFunction, kName> {
  static Made* Call(Parameters... arguments, cl_int* error) {
    Made* made = nullptr;
    const cl_int code = Enter(kName.text, [&] { made = kFunction(arguments...); });
    if (error != nullptr) *error = code;
    return made;
  }
};

template <size_t kSize>
struct CallName {
  constexpr explicit CallName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize] = {};
};

#define SIM_ENTRY(call, ...) table.call = Entry<__VA_ARGS__, CallName(#call)>::Call

void AddPlatformEntries(cl_icd_dispatch& table);
void AddDeviceInfoEntry(cl_icd_dispatch& table);
void AddQueueEntries(cl_icd_dispatch& table);
void AddMemoryEntries(cl_icd_dispatch& table);
void AddCommandEntries(cl_icd_dispatch& table);
void AddProgramEntries(cl_icd_dispatch& table);
void AddKernelEntries(cl_icd_dispatch& table);

}  // namespace clutch::sim

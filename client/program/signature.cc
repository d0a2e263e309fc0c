#include "client/program/signature.h"

namespace clutch::client {

Signature::Signature(const wire::KernelSignature& described)
    : name(described.name()), info(described.info().values()) {
  for (const wire::Parameter& parameter : described.parameters())
    parameters.push_back({parameter.kind(), InfoMap(parameter.info().values()), parameter.size()});
  for (const auto& [device, work_group] : described.work_groups()) {
    const InfoMap values(work_group.values());
    devices[device] = {values, values.Get<size_t>(CL_KERNEL_WORK_GROUP_SIZE),
                       values.Get<std::array<size_t, 3>>(CL_KERNEL_COMPILE_WORK_GROUP_SIZE),
                       values.Get<cl_ulong>(CL_KERNEL_LOCAL_MEM_SIZE)};
  }
}

}  // namespace clutch::client
